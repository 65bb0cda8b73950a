"""Loading and running."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _core
from ._errors import InvalidError
from ._types import DTYPE_NAMES, Array, Inputs, ModelSource, PathLike, Precision, dtype_of
from ._watch import OnFinding, runner

if TYPE_CHECKING:
    import numpy as np

_MOST_THREADS = 1024


@dataclass(frozen=True)
class Port:
    """An input or an output. A size is a number, a name, or None; what the model leaves open is None."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None
    has_default: bool = False


def _ports(rows: Iterable[_core.PortRow]) -> tuple[Port, ...]:
    return tuple(
        Port(name, dtype_of(element) if element in DTYPE_NAMES else None, shape, has_default)
        for name, element, shape, has_default in rows
    )


def open_model(
    source: ModelSource,
    *,
    threads: int = 0,
    exact_types: bool = False,
    mmap: bool = False,
    data_folder: PathLike = "",
    title: str = "",
) -> _core.Model:
    if not 0 <= threads <= _MOST_THREADS:
        raise InvalidError(f"threads is {threads}", f"give 1 to {_MOST_THREADS}, or 0 for one on each core")
    if isinstance(source, str | os.PathLike):
        os.stat(source)  # noqa: PTH116 - Python's own errors for a bad path are the ones that callers catch.
        return _core.load_file(os.fsencode(source), os.fsencode(title or source), mmap, threads, exact_types)
    if isinstance(source, bytes | bytearray | memoryview):
        content = bytes(source)
    elif hasattr(source, "SerializeToString"):
        content = source.SerializeToString()
    else:
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    return _core.load_bytes(content, os.fsencode(data_folder), threads, exact_types)


class Session:
    """A compiled model, from `load`. Many threads may run it at once, and so may a forked child."""

    def __init__(
        self, model: _core.Model, check: bool | Precision | None, on_finding: OnFinding | None
    ) -> None:
        self._model = model
        self._run = runner(model, check, on_finding)
        self.inputs = _ports(model.inputs())
        self.outputs = _ports(model.outputs())
        self.metadata: Mapping[str, str] = model.notes()["custom_metadata_map"]
        self.threads = model.threads()
        self._output_names = [port.name for port in self.outputs]

    def run(
        self, inputs: Inputs = (), outputs: Iterable[str] | None = None, *, grow_caches: bool = False
    ) -> dict[str, Array]:
        """Returns the named outputs, or all. Raises FindingError for a fault that stops the run.

        With `grow_caches`, an output that appends to an input, as a decoder's keys and values do, may be a
        read-only view. Given back as that input, it grows in place.
        """
        names = outputs if outputs is None or isinstance(outputs, str) else list(outputs)
        values = inputs if type(inputs) is dict else self._by_name(inputs)
        return dict(zip(names or self._output_names, self._run(names, values, None, grow_caches)))  # noqa: B905

    def _by_name(self, inputs: Inputs) -> dict[str, Any]:
        if isinstance(inputs, Mapping):
            return dict(inputs)
        values = inputs if isinstance(inputs, tuple) else (inputs,)
        names = [port.name for port in self.inputs if not port.has_default]
        if len(values) != len(names):
            raise InvalidError(
                f"the model needs the inputs {names}, and the number given is {len(values)}",
                "give a dict by name, or a tuple in that order",
            )
        return dict(zip(names, values, strict=True))

    def __repr__(self) -> str:
        def spell(ports: Iterable[Port]) -> str:
            return ", ".join(
                f"{port.name!r}: {port.dtype or '?'}{'' if port.shape is None else list(port.shape)}"
                for port in ports
            )

        return f"<tensorsan.Session ({spell(self.inputs)}) -> ({spell(self.outputs)})>"


def load(
    model: ModelSource,
    *,
    threads: int = 0,
    check: bool | Precision | None = None,
    on_finding: OnFinding | None = None,
    mmap: bool = False,
    data_folder: PathLike = "",
) -> Session:
    """Compiles a model from a path, bytes or an `onnx.ModelProto`.

    threads: those that one run uses; 0 means one for each core.
    check: sanitize every run, as it is (True) or as "fp16" or "bf16". The default is TENSORSAN_CHECK.
    on_finding: "raise" or "log" an error that `check` finds. The default is TENSORSAN_ON_FINDING, or "raise".
    mmap: map the file, to save a copy. It must then not be overwritten in place while the session lives.
    data_folder: where the external data of a model in memory lies.
    """
    return Session(open_model(model, threads=threads, mmap=mmap, data_folder=data_folder), check, on_finding)


def session_of(model: ModelSource | Session) -> Session:
    return model if isinstance(model, Session) else load(model)


def run(
    model: ModelSource | Session, inputs: Inputs = (), outputs: Iterable[str] | None = None
) -> dict[str, Array]:
    """Loads a model and runs it once. To run it again, keep what `load` returns."""
    return session_of(model).run(inputs, outputs)
