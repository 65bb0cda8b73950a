"""Sequences, optionals and maps on the command line."""

import json

import numpy as np
import pytest
from container_models import (
    biased,
    classifier,
    each,
    mapping,
    optional,
    passed_on,
    sequence,
    tensor,
    typed,
    vectorizer,
)
from onnx import helper
from onnx_builders import assert_refused, assert_same, damaged_copies, model, node, port, values


def arrays_of(tensorsan, folder, source, *arguments):
    result = tensorsan.raw("run", tensorsan.save(source), *arguments, "-o", folder / "out")
    assert result.returncode == 0, result.stderr
    arrays = {}
    for path in list((folder / "out").iterdir()):
        arrays[path.stem] = np.load(path)
        path.unlink()
    return arrays


def as_json(folder, content):
    (folder / "x.json").write_text(json.dumps(content))
    return folder / "x.json"


def test_each_way_to_give_a_sequence(tensorsan, tmp_path):
    items = [values(2, i % 3, seed=i) for i in range(12)]
    named = {f"x.{i}": item for i, item in reversed(list(enumerate(items)))}
    np.savez(tmp_path / "named.npz", **named)
    np.savez(tmp_path / "listed.npz", *items)
    files = [as_json(tmp_path, {name: x.tolist() for name, x in named.items()}), *tmp_path.glob("*.npz")]
    ways = [["-i", f"{prefix}{path}"] for path in files for prefix in ("", "x=")]
    for arguments in [*ways, tensorsan.input_flags(named)]:
        arrays = arrays_of(tensorsan, tmp_path, passed_on(sequence([2, "n"])), *arguments)
        assert len(arrays) == len(items)
        for i, item in enumerate(items):
            assert_same(arrays[f"y.{i}"], item)


def test_one_array_is_split_along_its_first_axis(tensorsan, tmp_path):
    path = as_json(tmp_path, {"x": [[1, 2], [3, 4]], "b": [10, 20]})
    arrays = arrays_of(tensorsan, tmp_path, each("Add"), "-i", path)
    assert {name: y.tolist() for name, y in arrays.items()} == {"y.0": [11, 22], "y.1": [13, 24]}
    result = tensorsan.raw("run", tensorsan.save(passed_on(sequence([2]))), "-i", as_json(tmp_path, []))
    assert result.stdout.split() == ["y", "sequence", "of", "float32[2]", "no", "items"]


def test_an_optional_may_be_left_out(tensorsan, tmp_path):
    x, b = values(3), values(3, seed=1)
    assert_same(tensorsan.run(biased(), {"x": x})["y"], x)
    assert_same(tensorsan.run(biased(), {"x": x, "b": b})["y"], x + b)
    source = passed_on(optional(tensor([3])))
    assert list(arrays_of(tensorsan, tmp_path, source, *tensorsan.input_flags({"x": x}))) == ["y"]
    assert arrays_of(tensorsan, tmp_path, source, "-i", as_json(tmp_path, {"x.present": False})) == {}
    misspelt = as_json(tmp_path, {"x": [1], "bias": [2]})
    assert_refused(tensorsan.raw("run", tensorsan.save(biased()), "-i", misspelt), "no input for 'bias'")


@pytest.mark.parametrize(
    ("words", "content"),
    [
        (["x", "b", "c"], {"c": 2.5, "x": 1, "other": 9}),
        (["x", "b", "c"], {"x.keys": ["c", "x"], "x.values": [2.5, 1]}),
        ([4, 5, -6], {"-6": 2.5, "4": 1}),
    ],
)
def test_a_map_from_json(tensorsan, tmp_path, words, content):
    assert tensorsan.run(vectorizer(words), as_json(tmp_path, content))["y"].tolist() == [[1, 0, 2.5]]


def test_zip_map_gives_a_matrix_and_its_keys(tensorsan, tmp_path):
    x = values(4, 2)
    arrays = arrays_of(tensorsan, tmp_path, classifier(["no", "yes"]), *tensorsan.input_flags({"x": x}))
    assert arrays["y.keys"].tolist() == ["no", "yes"]
    np.testing.assert_allclose(arrays["y"], np.exp(2 * x) / np.exp(2 * x).sum(1, keepdims=True), rtol=1e-5)


def test_a_part_does_not_take_the_name_of_an_input(tensorsan):
    nodes = [node("ConcatFromSequence", ["x"], ["all"], axis=0), node("Mul", ["all", "x.table"], ["y"])]
    source = model(nodes, [typed("x", sequence([2])), port("x.table", [])])
    assert_same(tensorsan.run(source, {"x.0": values(2), "x.table": np.float32(2)})["y"], 2 * values(2))


HEALTHY = [each("Add"), biased(), vectorizer(["one", "z"]), vectorizer([1, 2]), classifier([1, 2], 2)]


@pytest.mark.parametrize("source", HEALTHY)
@pytest.mark.parametrize("flags", [[], ["--fuzz", 40], ["--as", "fp16"], ["--prove"]])
def test_generated_inputs_raise_no_false_alarm(tensorsan, source, flags):
    report = tensorsan.check(source, None, *flags)
    assert not report.errors, report.text


def test_dim_sizes_the_items(tensorsan, tmp_path):
    arrays = arrays_of(tensorsan, tmp_path, passed_on(sequence(["n", 2])), "--dim", "n=5")
    assert {name: y.shape for name, y in arrays.items()} == {"y.0": (5, 2), "y.1": (5, 2)}


def test_a_search_finds_a_fault_in_an_item_and_its_repro_shows_it(tensorsan, tmp_path):
    report = tensorsan.check(each("Div"), None, "--fuzz", 40, "--repro", tmp_path / "repro")
    assert {error["node"] for error in report.errors} == {"inner"}
    feeds = {path.stem: np.load(path) for path in (tmp_path / "repro").glob("*.npy")}
    assert tensorsan.check(tmp_path / "repro/repro.onnx", feeds).errors[0]["node"] == "inner"
    again = tensorsan.check(each("Div"), None, "--data", tmp_path / "repro/case")
    assert again.errors[0]["node"] == "inner"


def test_inspect_names_the_types(tensorsan):
    for source, phrase in [
        (passed_on(optional(sequence(["n"]))), "x  optional sequence of float32[n]"),
        (vectorizer(["a"]), "x  map from string to float32"),
        (classifier([1, 2]), "y  sequence of maps from int64 to float32"),
    ]:
        assert phrase in tensorsan.raw("inspect", tensorsan.save(source)).stdout


@pytest.mark.parametrize("command", [["opt"], ["convert", "--to", "fp16"]])
@pytest.mark.parametrize("source", [each("Add"), biased(), vectorizer([1])])
def test_no_file_is_written_with_other_ports(tensorsan, tmp_path, command, source):
    result = tensorsan.raw(*command, tensorsan.save(source), "-o", tmp_path / "new.onnx")
    assert_refused(result, "cannot be written again: its input")
    assert not (tmp_path / "new.onnx").exists()


@pytest.mark.parametrize(
    ("kind", "content", "phrase"),
    [
        (sequence(), {"x.0": 1, "x.2": 1}, "no item 1"),
        (sequence(), {"x": [1], "x.0": 1}, "given twice"),
        (sequence(), 5, "one value"),
        (sequence([2]), [[1, 2, 3]], "input 'x.0'"),
        (sequence(), {"x.elements": [1], "x.table": [[0, 2, 1, 2] + [0] * 31]}, "row 0"),
        (sequence(), {"x.elements": [1, 2], "x.table": [[0, 2, 2, -1, -2] + [0] * 30]}, "row 0"),
        (sequence(), {"x.elements": [1]}, "missing 1 input: 'x'"),
        (mapping(int), {"a": 1}, "no integer"),
        (mapping(int), {"1": 1, "01": 2}, "twice"),
        (mapping(str), {"a": [1, 2]}, "does not fit"),
        (mapping(str), [1], "is a map"),
        (mapping(int), {"x.keys": [1], "x.values": [1, 2]}, "2 values for 1 key"),
        (helper.make_sequence_type_proto(sequence()), [], "container of containers"),
        (helper.make_sequence_type_proto(mapping(int)), [], "container of containers"),
    ],
)
def test_bad_inputs(tensorsan, tmp_path, kind, content, phrase):
    result = tensorsan.raw("run", tensorsan.save(passed_on(kind)), "-i", as_json(tmp_path, content))
    assert_refused(result, phrase)


@pytest.mark.parametrize(
    ("kind", "last", "phrase"),
    [
        (optional(tensor()), node("Relu", ["x"], ["y"]), "OptionalGetElement"),
        (optional(sequence()), node("SequenceLength", ["x"], ["y"]), "must be a sequence"),
        (mapping(int), node("SequenceConstruct", ["x"], ["y"]), "is a map"),
        (tensor(), node("Optional", [], ["y"]), "'type'"),
        (tensor(), node("CastMap", ["x"], ["y"], domain="ai.onnx.ml"), "must be a map"),
        (tensor(), node("ZipMap", ["x"], ["y"], domain="ai.onnx.ml"), "exactly one"),
    ],
)
def test_bad_nodes(tensorsan, kind, last, phrase):
    assert_refused(tensorsan.raw("inspect", tensorsan.save(model([last], [typed("x", kind)]))), phrase)


@pytest.mark.parametrize("source", HEALTHY)
def test_damaged_files_do_not_crash(tensorsan, tmp_path, source):
    for content in damaged_copies(source.SerializeToString(), 40, seed=0):
        (tmp_path / "damaged.onnx").write_bytes(content)
        result = tensorsan.raw("run", tmp_path / "damaged.onnx", timeout=60)
        assert "internal error" not in result.stderr
