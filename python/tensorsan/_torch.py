"""Turns a torch.nn.Module into a session whose nodes know their lines in the user's source."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ._errors import InvalidError, UnsupportedError
from ._session import Session, open_model
from ._types import Inputs


def is_module(model: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


@contextlib.contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


def _arguments(inputs: Inputs) -> tuple[tuple[Any, ...], dict[str, Any]]:
    import numpy as np
    import torch

    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    if isinstance(inputs, Mapping):
        arguments = (), dict(inputs)
    else:
        arguments = inputs if isinstance(inputs, tuple) else (inputs,), {}
    arguments = torch.utils._pytree.tree_map_only(np.ndarray, torch.tensor, arguments)
    # The exporter would merge two arguments that are one tensor.
    arguments = torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), arguments)
    return arguments


class Export:
    """A module, traced on example inputs. Other inputs must have their structure and shapes."""

    def __init__(self, module: Any, example: Inputs) -> None:
        import torch

        if importlib.util.find_spec("onnxscript") is None:
            raise UnsupportedError("PyTorch's exporter needs onnxscript", "pip install onnxscript")
        args, kwargs = _arguments(example)
        self._keywords = list(kwargs)
        with _evaluating(module), torch.no_grad():
            # The exporter's optimiser drops the source lines of the nodes that it rewrites.
            program = torch.onnx.export(
                module, args, kwargs=kwargs, dynamo=True, optimize=False, verbose=False
            )
        try:
            self.session = self._load(program, type(module).__name__)
        except UnsupportedError:
            program.optimize()  # But it also removes sequences, and other things that we may lack.
            self.session = self._load(program, type(module).__name__)

    @staticmethod
    def _load(program: Any, name: str) -> Session:
        with tempfile.TemporaryDirectory(prefix="tensorsan-") as folder:
            path = Path(folder) / "model.onnx"
            program.save(path, external_data=True)  # In one message, weights would stop at 2 GiB.
            return Session(open_model(path, title=name), False, None)

    def feeds(self, inputs: Inputs) -> dict[str, Any]:
        import torch

        args, kwargs = _arguments(inputs)
        if set(kwargs) != set(self._keywords):
            raise InvalidError(
                f"a sample has the keywords {list(kwargs)}", f"give {self._keywords}, as the first has"
            )
        leaves = torch.utils._pytree.tree_leaves((args, [kwargs[keyword] for keyword in self._keywords]))
        return self.session._by_name(tuple(leaf.cpu() for leaf in leaves if isinstance(leaf, torch.Tensor)))
