"""Runs the encoder in true fp16 without tensorsan: as exported, in PyTorch's half, and as repaired."""

import argparse
from pathlib import Path

import numpy as np
import onnx
import torch

from examples.flan_t5.model import PROMPT, Encoder, tokenize
from tools.outputs import read_npz, relative_error
from tools.stepwise import Evaluator, Rounding
from tools.torch_half import non_finite_modules


def describe_stepwise(folder: Path) -> str:
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    evaluator, feeds = Evaluator(folder), read_npz(folder / "prompt.npz")
    wide, narrow = evaluator.run(model, feeds), evaluator.run(model, feeds, Rounding("fp16"))
    hidden = narrow.outputs["hidden"]
    return (
        f"node by node in fp16: the first infinity is at {narrow.first_worse_than(wide)}; "
        f"of {hidden.size} outputs, {np.isnan(hidden).sum()} are NaN and {(hidden == 0).sum()} are 0"
    )


def describe_repaired(folder: Path) -> str:
    evaluator, feeds = Evaluator(folder), read_npz(folder / "prompt.npz")
    wide, repaired = (
        evaluator.run(onnx.load(folder / name), feeds).outputs["hidden"]
        for name in ("model.onnx", "fp16.onnx")
    )
    error = relative_error(repaired, wide)
    return f"the repaired model, node by node: the output is off by {error:.2%} of its largest value"


def describe_pytorch() -> str:
    encoder, inputs = Encoder().eval(), tokenize([PROMPT])
    with torch.no_grad():
        wide = encoder(**inputs).numpy()
    modules, narrow = non_finite_modules(encoder.half(), inputs)
    return (
        f"PyTorch in half: the first infinity is at {next(iter(modules), None)}; "
        f"the output is off by {relative_error(narrow.float().numpy(), wide):.1%} of its largest value"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="where export.py wrote")
    folder = parser.parse_args().folder
    print(describe_stepwise(folder))
    print(describe_pytorch())
    if (folder / "fp16.onnx").exists():
        print(describe_repaired(folder))
