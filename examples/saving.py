"""What the examples' export scripts share."""

import re
import tempfile
from pathlib import Path

import onnx
import torch

from tools.paths import ROOT
from tools.torch_export import export


def make_paths_relative(model: onnx.ModelProto) -> None:
    """Stack traces name files by their absolute paths, which mean nothing on another machine."""
    for node in model.graph.node:
        for entry in node.metadata_props:
            trace = re.sub(r'File "[^"]*/site-packages/', 'File "site-packages/', entry.value)
            entry.value = trace.replace(f"{ROOT}/", "")


def save_example(
    module: torch.nn.Module, folder: Path, inputs: dict[str, torch.Tensor], outputs: list[str]
) -> None:
    """Writes model.onnx, in which each input's first two axes are open."""
    axes = {name: {0: "batch", 1: "length"} for name in inputs}
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        path = Path(staging) / "model.onnx"
        export(module, path, inputs, outputs, axes, dynamo=True)
        model = onnx.load(path)
        make_paths_relative(model)
        onnx.checker.check_model(model, full_check=True)
        onnx.save(model, path)
        path.replace(folder / "model.onnx")


def save_text_model(module: torch.nn.Module, folder: Path, output: str, *, dynamo: bool = True) -> Path:
    """Writes model.onnx and its weights, for any batch of token ids and their mask."""
    ids = torch.arange(16).reshape(2, 8)
    inputs = {"input_ids": ids, "attention_mask": (ids != 8).long()}
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.onnx"
    export(
        module, path, inputs, [output], {name: {0: "batch", 1: "length"} for name in inputs}, dynamo=dynamo
    )
    return path
