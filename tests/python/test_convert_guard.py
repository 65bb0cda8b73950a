"""`convert`: the accuracy guard, the report, and what is refused."""

import contextlib
import json
import os
import pty
import subprocess

import numpy as np
import pytest
from onnx_builders import assert_refused, node, port, weight
from quantizing import (
    TARGETS,
    attempt,
    convert,
    model,
    normal,
    normal_samples,
    perceptron,
    run_elsewhere,
    write_samples,
)

from tools.precision.accuracy import rms_error

SAMPLES = normal_samples(8, 64)
HELD_OUT = SAMPLES[3::4]


def parallel_products(sensitive, count=12):
    """They are summed. A sensitive one adds a large offset to its data, and takes it off its result."""
    nodes, weights = [], {}
    for i in range(count):
        offset = np.full(64, 500 if i in sensitive else 0.5, np.float32)
        weights |= {
            f"w{i}": (w := normal(64, 16, seed=i)),
            f"up{i}": offset + i,
            f"down{i}": (offset + i) @ w,
        }
        nodes += [
            node("Add", ["x", f"up{i}"], [f"raised{i}"]),
            node("MatMul", [f"raised{i}", f"w{i}"], [f"product{i}"], name=f"layer{i}"),
            node("Sub", [f"product{i}", f"down{i}"], [f"term{i}"]),
        ]
    nodes.append(node("Sum", [f"term{i}" for i in range(count)], ["y"]))
    return model(nodes, [port("x", ["n", 64])], [port("y", ["n", 16])], weights)


def held_out_errors(new):
    actual, expected = (
        np.stack([run_elsewhere(path, sample)[0] for sample in HELD_OUT]) for path in (new.path, new.source)
    )
    return np.abs(actual - expected).max() / np.abs(expected).max(), rms_error(actual, expected)


def files_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("to", TARGETS[:2])
@pytest.mark.parametrize("sensitive", [{0}, {7}, {2, 11}], ids=str)
def test_only_the_sensitive_nodes_go_back_to_float(tensorsan, to, sensitive):
    new = convert(tensorsan, parallel_products(sensitive), to, SAMPLES, "--tolerance", 0.06)
    assert set(new.kept()) == {f"layer{i}" for i in sensitive}
    assert max(held_out_errors(new)) <= 0.06
    for entry in new.report["kept"]:
        assert entry["cause"] == "accuracy" and f"with only this in {to}, the error is" in entry["reason"]
        assert f"'{entry['nodes'][0]['node']}' (MatMul)\n    {entry['reason']}" in new.text
    floats = [each.name for each in new.all("MatMul") if each.input[1] in new.constants]
    assert sorted(floats) == sorted(new.kept())


@pytest.mark.parametrize("to", TARGETS)
def test_a_tighter_tolerance_keeps_more_in_float(tensorsan, to):
    original = parallel_products(set())
    loose = convert(tensorsan, original, to, SAMPLES, "--tolerance", 10)
    tolerance = loose.report["error"] / 2
    tight = convert(tensorsan, original, to, SAMPLES, "--tolerance", tolerance)
    assert loose.kept() == [] and 0 < len(tight.kept()) < 12
    assert tight.report["error"] <= tolerance
    assert tight.report["weights"]["narrow"] == 64 * 16 * (12 - len(tight.kept()))


@pytest.mark.parametrize("to", TARGETS)
def test_the_reported_error_is_that_of_the_held_out_samples(tensorsan, to):
    new = convert(tensorsan, perceptron(), to, SAMPLES)
    (output,) = new.report["outputs"]
    assert (output["largest"], output["rms"]) == pytest.approx(held_out_errors(new), rel=0.1)
    assert new.report["error"] == max(output["largest"], output["rms"])
    assert "4 samples held out from the 12 of calibration" in new.text


@pytest.mark.parametrize("to", TARGETS)
def test_a_tolerance_that_cannot_hold_writes_no_model(tensorsan, to):
    result, folder = attempt(tensorsan, perceptron(), to, SAMPLES, "--tolerance", 1e-5)
    assert result.returncode == 1 and result.stdout == ""
    assert "nothing was written" in result.stderr and "help: raise the tolerance" in result.stderr
    assert files_in(folder) == ["data", "report.json"]
    report = json.loads((folder / "report.json").read_text())
    assert report["files"] == [] and report["error"] > 1e-5 and "tolerance" in report["failure"]


@pytest.mark.parametrize("to", [*TARGETS, "fp16"])
def test_empty_outputs_verify_nothing(tensorsan, to):
    result, folder = attempt(tensorsan, perceptron(), to, [{"x": normal(0, 64)}] * 4)
    assert result.returncode == 1 and "every output is empty" in result.stderr
    assert "new.onnx" not in files_in(folder)


def test_a_failure_leaves_the_old_file(tensorsan, tmp_path):
    target = tmp_path / "old.onnx"
    target.write_text("old")
    flags = ("--to", "int8-dynamic", "--tolerance", 1e-6, "-o", target)
    assert tensorsan.raw("convert", tensorsan.save(perceptron()), *flags).returncode == 1
    assert target.read_text() == "old"


def test_held_out_samples_expose_a_calibration_that_does_not_fit(tensorsan):
    samples = [{"x": sample["x"] * np.float32(0.01 if i % 4 < 3 else 1)} for i, sample in enumerate(SAMPLES)]
    result, _ = attempt(tensorsan, perceptron(layers=1), "int8", samples)
    assert result.returncode == 1


def test_the_report_says_that_held_out_data_was_clipped(tensorsan):
    nodes = [
        node("MatMul", ["x", "w"], ["a"], name="clipped"),
        node("Tanh", ["x"], ["bounded"]),
        node("MatMul", ["bounded", "v"], ["b"]),
        node("Add", ["a", "b"], ["y"]),
    ]
    weights = {"w": normal(64, 16), "v": normal(64, 16, seed=1)}
    original = model(nodes, [port("x", ["n", 64])], [port("y", ["n", 16])], weights)
    samples = [*SAMPLES[:-1], {"x": np.full((1, 64), 50, np.float32)}]
    new = convert(tensorsan, original, "int8", samples)
    assert (
        new.kept() == ["clipped"]
        and "its input reaches 50 on held-out samples, and its codes end at" in new.text
    )


def test_a_discrete_output_counts_its_changed_elements(tensorsan):
    nodes = [node("MatMul", ["x", "w"], ["scores"]), node("ArgMax", ["scores"], ["y"], axis=1, keepdims=0)]
    original = model(nodes, [port("x", ["n", 64])], [port("y", ["n"], np.int64)], {"w": normal(64, 50)})
    samples = normal_samples(400, 64, count=4)
    new = convert(tensorsan, original, "int8", samples)
    changed = np.mean(tensorsan.run(new.path, samples[3])["y"] != run_elsewhere(new.source, samples[3])[0])
    assert changed > 0 and new.report["error"] == pytest.approx(changed)


def test_one_sample_is_not_called_held_out(tensorsan):
    new = convert(tensorsan, perceptron(), "int8", SAMPLES[:1])
    assert not new.report["samples"]["held_out"] and "none to hold out" in new.text


@pytest.mark.parametrize("to", TARGETS)
def test_a_model_with_nothing_to_shrink(tensorsan, to):
    quantised = convert(tensorsan, perceptron(), to, SAMPLES).path
    for original in (
        model([node("Relu", ["x"], ["y"])], [port("x", [8, 64])], [port("y", [8, 64])]),
        quantised,
    ):
        result, folder = attempt(tensorsan, original, to, SAMPLES)
        assert result.returncode == 1 and f"nothing that {to} could shrink" in result.stderr
        assert "new.onnx" not in files_in(folder)


def test_to_onnx_changes_no_result(tensorsan):
    new = convert(tensorsan, perceptron(), "onnx", SAMPLES)
    assert new.error_on(SAMPLES[0]) == 0 and new.report["error"] == 0


def test_a_name_stays_text_in_the_report(tensorsan):
    original = parallel_products({0}, count=3)
    original.graph.node[1].name = "\x1b[2J{}\n"
    new = convert(tensorsan, original, "int8", SAMPLES, "--tolerance", 0.06)
    assert new.kept() == ["\x1b[2J{}\n"] and "\x1b" not in new.text


def test_a_terminal_shows_a_progress_bar(tensorsan, tmp_path):
    data = write_samples(tmp_path / "data", SAMPLES)
    command = [tensorsan.path, "convert", tensorsan.save(perceptron()), "--to", "int8", "--data", data]
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*command, "-o", tmp_path / "new.onnx"], stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # The end of a terminal's text is an error.
            while part := os.read(reader, 4096):
                shown += part
    os.close(reader)
    assert process.returncode == 0
    assert any(b"calibrating" in line and b"/12" in line for line in shown.split(b"\r")), shown


@pytest.mark.parametrize(
    ("to", "flags", "phrase"),
    [
        ("int3", [], "no target 'int3'"),
        ("int8", ["--calibration", "entropy"], "minmax, percentile, mse"),
        ("int8-dynamic", ["--calibration", "mse"], "only int8"),
        ("int8", ["--block-size", 32], "only int4-weights"),
        ("int4-weights", ["--block-size", 48], "cannot hold 48"),
        ("int4-weights", ["--block-size", 8], "from 16 to 256"),
        ("int8", ["--narrow-io"], "only fp16 and bf16"),
        ("int8", ["--tolerance", -1], "--tolerance"),
        ("int8", ["--tolerance", "nan"], "--tolerance"),
        ("int8", ["--dim", "n=2"], "real ones are given"),
    ],
)
def test_bad_options(tensorsan, to, flags, phrase):
    result, folder = attempt(tensorsan, perceptron(), to, SAMPLES[:2], *flags)
    assert_refused(result, phrase)
    assert files_in(folder) == ["data"]


def test_int8_needs_samples(tensorsan):
    assert_refused(attempt(tensorsan, perceptron(), "int8", None)[0], "--data", "int8-dynamic")


@pytest.mark.parametrize("place", [1, 3], ids=["calibration", "held-out"])
@pytest.mark.parametrize(
    "bad",
    [{"x": normal(8, 63)}, {"z": normal(8, 64)}, {"x": normal(8, 64) * np.nan}],
    ids=["shape", "name", "nan"],
)
def test_a_bad_sample_is_named(tensorsan, place, bad):
    result, folder = attempt(
        tensorsan, perceptron(), "int8", [*SAMPLES[:place], bad, *SAMPLES[place + 1 : 4]]
    )
    assert_refused(result, f"{place}.npz")
    assert files_in(folder) == ["data"]


@pytest.mark.parametrize("place", [1, 3], ids=["calibration", "held-out"])
def test_a_sample_on_which_the_original_fails_is_named(tensorsan, place):
    ports = [port("ids", [1], np.int64)], [port("y", [1, 64])]
    nodes = [node("Gather", ["table", "ids"], ["row"]), node("MatMul", ["row", "w"], ["y"])]
    lookup = model(nodes, *ports, {"table": normal(100, 64), "w": normal(64, 64)})
    samples = [{"ids": np.array([100 if i == place else i])} for i in range(4)]
    assert_refused(attempt(tensorsan, lookup, "int8", samples)[0], "itself fails on", f"{place}.npz")


def with_defaults(*names):
    original = perceptron()
    original.graph.input.extend(port(t.name, t.dims) for t in original.graph.initializer if t.name in names)
    return original


@pytest.mark.parametrize("to", TARGETS)
def test_weights_that_are_inputs_become_constants_unless_a_sample_gives_them(tensorsan, to):
    samples = [sample | {"b1": normal(64)} for sample in SAMPLES]
    new = convert(tensorsan, with_defaults("w0", "b0", "w1", "b1"), to, samples)
    assert [each.name for each in new.proto.graph.input] == ["x", "b1"] and new.report["nodes"]["narrow"] == 2
    assert new.report["fixed_inputs"] == ["w0", "b0", "w1"] and "'w0' and 2 more" in new.text


def test_other_defaults_stay_inputs(tensorsan):
    new = convert(tensorsan, with_defaults("b0"), "int8", SAMPLES)
    assert [each.name for each in new.proto.graph.input] == ["x", "b0"] and new.report["fixed_inputs"] == []


def test_weights_that_are_not_finite_stay_in_float(tensorsan):
    original = perceptron()
    weights = normal(64, 64) / 8
    weights[3, 3] = np.inf
    original.graph.initializer[0].CopyFrom(weight("w0", weights))
    new = convert(tensorsan, original, "int8", SAMPLES)
    np.testing.assert_array_equal(new.constants["w0"], weights)


def test_bad_paths(tensorsan, tmp_path):
    source, empty = tensorsan.save(perceptron()), write_samples(tmp_path / "empty", [])

    def refused(phrase, *arguments):
        assert_refused(tensorsan.raw("convert", source, "--to", "int8-dynamic", *arguments), phrase)

    refused("missing", "-o", tmp_path / "missing" / "new.onnx")
    refused(source.name, "-o", source)
    refused("folder", "-o", empty)
    refused("empty", "-o", tmp_path / "new.onnx", "--data", empty)
    refused("absent", "-o", tmp_path / "new.onnx", "--data", tmp_path / "absent")
    refused("new.onnx", "-o", tmp_path / "new.onnx", "--json", tmp_path / "new.onnx")
    assert files_in(tmp_path) == [source.name, "empty"]
