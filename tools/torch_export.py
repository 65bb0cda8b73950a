"""Exports a PyTorch module to ONNX with either exporter, keeping source locations."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch


@contextlib.contextmanager
def _silenced_stdout() -> Iterator[None]:
    """The TorchScript exporter keeps locations only when verbose, and then prints the graph from C++."""
    sys.stdout.flush()
    saved = os.dup(1)
    try:
        with Path(os.devnull).open("w") as sink:
            os.dup2(sink.fileno(), 1)
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def export(
    module: torch.nn.Module,
    path: Path,
    inputs: Mapping[str, torch.Tensor],
    outputs: Sequence[str],
    dynamic_axes: Mapping[str, Mapping[int, str]],
    *,
    dynamo: bool,
    variadic: bool = False,
) -> None:
    """`inputs` are examples, in the order of `forward`'s parameters; a dynamic axis must exceed 1 there.

    A `variadic` module takes them all as `*inputs`.
    """
    if dynamo:
        shapes = tuple(dynamic_axes.get(name) for name in inputs)
        options: dict[str, object] = {"dynamic_shapes": (shapes,) if variadic else shapes}
    else:
        options = {"dynamic_axes": dynamic_axes}
    with torch.no_grad(), _silenced_stdout():
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamo=dynamo,
            verbose=not dynamo,
            **options,
        )
