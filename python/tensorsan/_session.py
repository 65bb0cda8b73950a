"""Loading and running."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from . import _core
from ._errors import InvalidError
from ._types import DTYPE_NAMES, Inputs, ModelSource, Output, PathLike, Precision, dtype_of
from ._watch import OnFinding, runner

if TYPE_CHECKING:
    import numpy as np

_MOST_THREADS = 1024


@dataclass(frozen=True)
class Port:
    """An input or an output. A size is a number, a name, or None; what the model leaves open is None.

    The dtype and the shape of a "sequence" are those of its arrays. The dtype of a "map", or of a list of
    "maps", is that of the values.
    """

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None
    has_default: bool = False
    kind: Literal["tensor", "sequence", "map", "maps"] = "tensor"
    optional: bool = False
    key_dtype: np.dtype[Any] | None = None


def _ports(rows: Iterable[_core.PortRow]) -> tuple[Port, ...]:
    def known(element: int) -> np.dtype[Any] | None:
        return dtype_of(element) if element in DTYPE_NAMES else None

    return tuple(
        Port(name, known(element), shape, has_default, kind, optional, known(key))
        for name, element, shape, has_default, kind, optional, key in rows
    )


def _spelled(port: Port) -> str:
    item = f"{port.dtype or '?'}{'' if port.shape is None else list(port.shape)}"
    entries = f"dict[{port.key_dtype}, {port.dtype}]"
    kinds = {"tensor": item, "sequence": f"list[{item}]", "map": entries, "maps": f"list[{entries}]"}
    return f"{port.name!r}: {kinds[port.kind]}{' | None' if port.optional else ''}"


def open_model(
    source: ModelSource,
    *,
    threads: int = 0,
    devices: str = "",
    exact_types: bool = False,
    mmap: bool = False,
    data_folder: PathLike = "",
    title: str = "",
    signature: str = "",
) -> _core.Model:
    if not 0 <= threads <= _MOST_THREADS:
        raise InvalidError(f"threads is {threads}", f"give 1 to {_MOST_THREADS}, or 0 for one on each core")
    if not isinstance(devices, str):
        raise TypeError(f'devices is text, such as "numa" or "0-3,4-7", not {type(devices).__name__}')
    if isinstance(source, str | os.PathLike):
        os.stat(source)  # noqa: PTH116 - Python's own errors for a bad path are the ones that callers catch.
        return _core.load_file(
            os.fsencode(source), os.fsencode(title or source), signature, mmap, threads, devices, exact_types
        )
    if isinstance(source, bytes | bytearray | memoryview):
        content = bytes(source)
    elif hasattr(source, "SerializeToString"):
        content = source.SerializeToString()
    else:
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    return _core.load_bytes(content, os.fsencode(data_folder), signature, threads, devices, exact_types)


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
        self.signatures = tuple(model.signatures())
        self.threads = model.threads()
        self._output_names = [port.name for port in self.outputs]

    def run(
        self, inputs: Inputs = (), outputs: Iterable[str] | None = None, *, grow_caches: bool = False
    ) -> dict[str, Output]:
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
        ports = [port for port in self.inputs if not port.has_default]
        names = [port.name for port in ports]
        if len(values) > len(names) or not all(port.optional for port in ports[len(values) :]):
            raise InvalidError(
                f"the model needs the inputs {names}, and the number given is {len(values)}",
                "give a dict by name, or a tuple in that order",
            )
        return dict(zip(names, values, strict=False))

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(_spelled, ports)) for ports in (self.inputs, self.outputs))
        return f"<tensorsan.Session ({inputs}) -> ({outputs})>"


def load(
    model: ModelSource,
    *,
    threads: int = 0,
    devices: str = "",
    check: bool | Precision | None = None,
    on_finding: OnFinding | None = None,
    mmap: bool = False,
    data_folder: PathLike = "",
    signature: str = "",
) -> Session:
    """Compiles a model from the path of a file or a SavedModel's folder, bytes or an `onnx.ModelProto`.

    threads: those that one run uses; 0 means one for each core.
    devices: sets of cores to run on, each with its budget, such as "0-3:2G,4-7:2G"; or "numa".
    check: sanitize every run, as it is (True) or as "fp16" or "bf16". The default is TENSORSAN_CHECK.
    on_finding: "raise" or "log" an error that `check` finds. The default is TENSORSAN_ON_FINDING, or "raise".
    mmap: map the file, to save a copy. It must then not be overwritten in place while the session lives.
    data_folder: where the external data of a model in memory lies.
    signature: the entry point, of a model that has several. `Session.signatures` lists them.
    """
    opened = open_model(
        model, threads=threads, devices=devices, mmap=mmap, data_folder=data_folder, signature=signature
    )
    return Session(opened, check, on_finding)


def session_of(model: ModelSource | Session) -> Session:
    return model if isinstance(model, Session) else load(model)


def run(
    model: ModelSource | Session, inputs: Inputs = (), outputs: Iterable[str] | None = None
) -> dict[str, Output]:
    """Loads a model and runs it once. To run it again, keep what `load` returns."""
    return session_of(model).run(inputs, outputs)
