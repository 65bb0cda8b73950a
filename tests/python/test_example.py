"""The example that the demo and the README show."""

import json
import re

import numpy as np
import onnx

from tools.outputs import mismatches
from tools.paths import ROOT
from tools.peers import load_onnxruntime

EXAMPLE = ROOT / "examples/text_classifier"
MODEL = EXAMPLE / "model.onnx"


def test_the_healthy_batch_matches_onnxruntime_and_is_clean(tensorsan):
    path = EXAMPLE / "healthy.json"
    expected = load_onnxruntime(MODEL, {"tokens": np.array(json.loads(path.read_text()))})()
    assert mismatches(tensorsan.run(MODEL, path), expected) == []
    report = tensorsan.check(MODEL, path)
    assert (report.status, report.findings) == (0, []), report.text


def test_the_empty_text_is_traced_to_the_division(tensorsan):
    lines = (EXAMPLE / "model.py").read_text().splitlines()
    [line] = [number for number, text in enumerate(lines, 1) if "total / count" in text]
    [division] = [node for node in onnx.load(MODEL).graph.node if node.op_type == "Div"]

    report = tensorsan.check(MODEL, EXAMPLE / "empty_text.json")

    assert (report.status, len(report.findings)) == (1, 1), report.text
    [error] = report.errors
    assert (error["kind"], error["node"], error["index"]) == ("nan", division.name, [1, 0])
    assert error["source"].endswith(f"model.py:{line}")
    assert f"model.py:{line}" in report.text


def test_the_stack_traces_are_relative_and_true_to_the_source():
    """When this fails after an edit to model.py, run export.py."""
    nodes = onnx.load(MODEL).graph.node
    metadata = "\n".join(entry.value for node in nodes for entry in node.metadata_props)
    assert 'File "/' not in metadata
    frames = re.findall(r'File "(examples/[^"]+)", line (\d+), in \w+\n +(.+)', metadata)
    assert frames
    for path, line, text in frames:
        assert (ROOT / path).read_text().splitlines()[int(line) - 1].strip() == text
