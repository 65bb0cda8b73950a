"""Writes the encoder of FLAN-T5 small as FOLDER/model.onnx, and a prompt as FOLDER/prompt.npz."""

import argparse
from pathlib import Path

import numpy as np

from examples.flan_t5.model import PROMPT, Encoder, tokenize
from examples.saving import save_text_model


def write(folder: Path) -> Path:
    path = save_text_model(Encoder(), folder, "hidden")
    np.savez(folder / "prompt.npz", **{name: x.numpy() for name, x in tokenize([PROMPT]).items()})
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    write(parser.parse_args().folder)
