"""Writes a Llama that fails in fp16 as FOLDER/model.onnx, and a left-padded batch as FOLDER/batch.npz."""

import argparse
from pathlib import Path

import numpy as np

from examples.saving import save_text_model
from examples.scaled_llama.model import GAINS, Llama, left_padded_batch


def write(folder: Path, failure: str, attention: str = "sdpa", *, dynamo: bool = True) -> Path:
    path = save_text_model(Llama(GAINS[failure], attention), folder, "logits", dynamo=dynamo)
    np.savez(folder / "batch.npz", **{name: x.numpy() for name, x in left_padded_batch().items()})
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("failure", choices=GAINS, help="what the logits become in fp16")
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    write(options.folder, options.failure)
