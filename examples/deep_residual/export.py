"""Writes model.onnx from model.py, with seeded weights. Run it after any edit to model.py:

scripts/setup.sh heavy
~/.cache/tensorsan/venv-heavy/bin/python -m examples.deep_residual.export
"""

from pathlib import Path

import torch

from examples.deep_residual.model import DeepResidual
from examples.saving import save_example

if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = {"features": torch.ones(2, 8, 16)}
    save_example(DeepResidual(), Path(__file__).parent, inputs, ["scores"])
