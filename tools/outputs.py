"""Reads the outputs of `tensorsan run` and compares them with a peer's."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]

# The largest error allowed, as a share of the expected output's largest magnitude.
TOLERANCE = 1e-3


def read_outputs(folder: Path, names: Iterable[str]) -> Tensors:
    """Loads the files that `tensorsan run -o FOLDER` wrote. `names` is in the model's order."""
    outputs: Tensors = {}
    taken: set[str] = set()
    for name in names:
        stem = base = re.sub(r"[^A-Za-z0-9._-]", "_", name)
        suffix = 1
        while stem in taken:
            suffix += 1
            stem = f"{base}_{suffix}"
        taken.add(stem)
        outputs[name] = np.load(folder / f"{stem}.npy")
    return outputs


def read_npz(path: Path) -> Tensors:
    with np.load(path) as archive:
        return dict(archive)


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference over the largest expected magnitude; infinite if they are not comparable."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return math.inf
    wide = expected.astype(np.float64)
    difference = float(np.abs(actual - wide).max(initial=0))
    if difference == 0:
        return 0.0
    scale = float(np.abs(wide).max())
    return difference / scale if math.isfinite(difference) and scale > 0 else math.inf


def mismatches(actual: Tensors, expected: Tensors) -> list[str]:
    """One line for each expected output that is missing or beyond the tolerance."""
    lines = []
    for name, want in expected.items():
        got = actual.get(name)
        if got is None:
            lines.append(f"output '{name}' is missing")
        elif (error := relative_error(got, want)) > TOLERANCE:
            lines.append(
                f"output '{name}' is off by {error:.3g} of its largest magnitude "
                f"(found {got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)})"
            )
    return lines
