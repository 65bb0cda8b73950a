"""How near a model's first output is to float32's, as ONNX Runtime computes both."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tools.outputs import Array, Tensors
from tools.peers import onnxruntime_session


@dataclass(frozen=True)
class Accuracy:
    rms_error: float  # As a share of the values' root mean square.
    mean_cosine: float  # Of sentence embeddings, or of the logits of each image or token.
    least_cosine: float
    same_top: float | None  # The share of the logits whose greatest is the same.


def first_outputs(model: Path, samples: list[Tensors]) -> list[Array]:
    session = onnxruntime_session(model)
    name = session.get_outputs()[0].name
    return [session.run([name], sample)[0] for sample in samples]


def rms_error(actual: Array, expected: Array) -> float:
    wide = expected.astype(np.float64)
    return float(np.sqrt(np.square(actual - wide).sum() / np.square(wide).sum()))


def compare(actual: list[Array], expected: list[Array], *, embeds: bool) -> Accuracy:
    """A model that `embeds` gives the states of a sentence's tokens, whose mean is the embedding."""

    def rows(outputs: list[Array]) -> Array:
        return np.concatenate([x.reshape(-1, x.shape[-1]) for x in outputs])

    def vectors(outputs: list[Array]) -> Array:
        return rows([x.mean(axis=1) for x in outputs] if embeds else outputs).astype(np.float64)

    a, b = vectors(actual), vectors(expected)
    cosines = (a * b).sum(axis=1) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1))
    same_top = None if embeds else float(np.mean(a.argmax(axis=1) == b.argmax(axis=1)))
    return Accuracy(
        rms_error(rows(actual), rows(expected)), float(cosines.mean()), float(cosines.min()), same_top
    )
