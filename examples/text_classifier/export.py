"""Writes model.onnx from model.py, with seeded weights. Run it after any edit to model.py:

scripts/setup.sh heavy
~/.cache/tensorsan/venv-heavy/bin/python -m examples.text_classifier.export
"""

import re
import tempfile
from pathlib import Path

import onnx
import torch

from examples.text_classifier.model import TextClassifier
from tools.paths import ROOT
from tools.torch_export import export


def make_paths_relative(model: onnx.ModelProto) -> None:
    """Stack traces name files by their absolute paths, which mean nothing on another machine."""
    for node in model.graph.node:
        for entry in node.metadata_props:
            trace = re.sub(r'File "[^"]*/site-packages/', 'File "site-packages/', entry.value)
            entry.value = trace.replace(f"{ROOT}/", "")


def main() -> None:
    torch.manual_seed(0)
    inputs = {"tokens": torch.ones(2, 8, dtype=torch.int64)}
    axes = {"tokens": {0: "batch", 1: "length"}}
    folder = Path(__file__).parent
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        path = Path(staging) / "model.onnx"
        export(TextClassifier(), path, inputs, ["probabilities"], axes, dynamo=True)
        model = onnx.load(path)
        make_paths_relative(model)
        onnx.checker.check_model(model, full_check=True)
        onnx.save(model, path)
        path.replace(folder / "model.onnx")


if __name__ == "__main__":
    main()
