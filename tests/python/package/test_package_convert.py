"""`tensorsan.convert`."""

import json

import numpy as np
import onnx
import pytest
from quantizing import TARGETS, USUAL_ERROR, normal, normal_samples, perceptron, run_elsewhere, write_samples

import tensorsan as ts
from tools.precision.accuracy import rms_error

pytestmark = pytest.mark.package

SAMPLES = normal_samples(8, 64)


@pytest.mark.parametrize("to", [*TARGETS, "fp16"])
def test_a_proto_gives_a_smaller_proto(to):
    original, feeds = perceptron(), {"x": normal(50, 64)}
    new = ts.convert(original, to=to, samples=(sample["x"] for sample in SAMPLES))
    onnx.checker.check_model(new, full_check=True)
    assert new.ByteSize() < 0.6 * original.ByteSize()
    (expected,) = run_elsewhere(original.SerializeToString(), feeds)
    for actual in (ts.run(new, feeds)["y"], *run_elsewhere(new.SerializeToString(), feeds)):
        assert 0 < rms_error(actual, expected) < USUAL_ERROR.get(to, 0.002)


def test_a_folder_a_list_and_the_command_give_one_file(tensorsan, tmp_path):
    source, folder = tensorsan.save(perceptron()), write_samples(tmp_path / "data", SAMPLES)
    tensorsan.raw(
        "convert", source, "--to", "int8", "--data", folder, "--calibration", "mse", "-o", tmp_path / "a"
    )
    written = ts.convert(source, tmp_path / "b", to="int8", samples=folder, calibration="mse")
    content = ts.convert(ts.load(source), to="int8", samples=SAMPLES, calibration="mse")
    assert (tmp_path / "a").read_bytes() == written.read_bytes() == content


def test_options_reach_the_converter(tmp_path):
    report = tmp_path / "report.json"
    new = ts.convert(
        perceptron(), to="int4-weights", block_size=16, dims={"n": 3}, tolerance=0.75, report=report
    )
    assert {a.i for each in new.graph.node for a in each.attribute if a.name == "block_size"} == {16}
    assert json.loads(report.read_text())["tolerance"] == 0.75
    narrow = ts.convert(perceptron(), to="fp16", inputs=SAMPLES[0], narrow_io=True)
    assert ts.load(narrow).inputs[0].dtype == np.float16


def test_a_tolerance_that_cannot_hold_raises(tmp_path):
    report = tmp_path / "report.json"
    with pytest.raises(ts.AccuracyError, match="above the tolerance"):
        ts.convert(
            perceptron(), tmp_path / "new.onnx", to="int8", samples=SAMPLES, tolerance=1e-6, report=report
        )
    assert list(tmp_path.iterdir()) == [report] and json.loads(report.read_text())["failure"]


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"to": "int9"}, "no target"),
        ({"to": "int8"}, "samples"),
        ({"to": "int8-dynamic", "samples": []}, "sample"),
        ({"to": "int8", "samples": SAMPLES, "tolerance": -1}, "tolerance"),
        ({"to": "int8", "samples": [SAMPLES[0], {"x": normal(8, 63)}]}, "sample 1"),
        ({"to": "int8", "samples": "data", "inputs": SAMPLES[0]}, "folder"),
        ({"to": "int8-dynamic", "inputs": SAMPLES[0], "dims": {"n": 2}}, "sizes"),
    ],
)
def test_bad_arguments(options, phrase):
    with pytest.raises(ts.InvalidError, match=phrase):
        ts.convert(perceptron(), **options)
