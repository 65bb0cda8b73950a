"""Writes model.onnx from model.py, with seeded weights. Run it after any edit to model.py:

scripts/setup.sh heavy
~/.cache/tensorsan/venv-heavy/bin/python -m examples.text_classifier.export
"""

from pathlib import Path

import torch

from examples.saving import save_example
from examples.text_classifier.model import TextClassifier

if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = {"tokens": torch.ones(2, 8, dtype=torch.int64)}
    save_example(TextClassifier(), Path(__file__).parent, inputs, ["probabilities"])
