"""`check`, `diff`, `optimize`, `grad` and `convert`."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack, overload

from . import _core, _torch
from ._errors import AccuracyError, InvalidError, LimitError
from ._report import Report
from ._session import Session, session_of
from ._types import Inputs, ModelSource, PathLike, Precision, Serializable, simulated_element

if TYPE_CHECKING:
    import torch

_Proto = TypeVar("_Proto", bound=Serializable)
_Target: TypeAlias = Literal["onnx", "fp16", "bf16", "int8", "int8-dynamic", "int4-weights"]
_Names: TypeAlias = str | Sequence[str]
_Calibration: TypeAlias = Literal["minmax", "percentile", "mse"]


def _require_tolerance(tolerance: float) -> None:
    if not 0 <= tolerance < float("inf"):
        raise InvalidError(f"the tolerance is {tolerance}", "give a share of the largest value, such as 0.01")


def _sizes(dims: Mapping[str, int] | None) -> dict[str, int]:
    for name, size in (dims or {}).items():
        if size < 0:
            raise InvalidError(f"the dimension {name!r} has the size {size}", "give a size from 0 up")
    return dict(dims or {})


def _named_samples(
    inputs: Inputs | None, samples: Iterable[Inputs] | None, fuzz: int
) -> Iterator[tuple[str, Inputs]]:
    if inputs is not None:
        yield "the inputs" if samples is not None or fuzz else "", inputs
    if samples is None:
        return
    if isinstance(samples, Mapping | str | os.PathLike):
        raise TypeError("`samples` is a list or an iterator, and each of its items is the inputs of one run")
    number = -1
    for number, sample in enumerate(samples):
        yield f"sample {number}", sample
    if number < 0:
        raise InvalidError("`samples` is empty", "give at least one, or leave it out")


def check(
    model: ModelSource | Session | torch.nn.Module,
    inputs: Inputs | None = None,
    *,
    samples: Iterable[Inputs] | None = None,
    precision: Precision | None = None,
    clamp: bool = True,
    backward: bool = False,
    tolerance: float = 0.01,
    dims: Mapping[str, int] | None = None,
    fuzz: int = 0,
    seed: int = 0,
    prove: bool = False,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    suppressions: PathLike = "",
) -> Report:
    """Runs a model under the sanitizer, on `inputs`, on each of `samples`, or else on generated inputs.

    precision: check a float32 model as if it were "fp16" or "bf16".
    clamp: with `precision`, a constant beyond the range becomes the largest value, and not infinite.
    backward: check the gradient too. With "fp16", the report also has `loss_scales`.
    tolerance: a range fault is an error if it moves an output by this share of its largest value.
    dims: the sizes of named dimensions, in generated and fuzzed inputs.
    fuzz, seed: also try so many awkward inputs.
    prove: also bound every node's values, for all inputs within the ranges.
    ranges: the least and the greatest element of inputs, for `fuzz` and `prove`.
    suppressions: a file of findings to leave out.
    """
    _require_tolerance(tolerance)
    element = simulated_element(precision)
    if fuzz < 0 or seed < 0:
        raise InvalidError("`fuzz` or `seed` is negative", "give numbers from 0 up")
    if ranges and not (fuzz or prove):
        raise InvalidError("`ranges` bounds the inputs of a search", "add fuzz=N or prove=True")
    if dims and not fuzz and (inputs is not None or samples is not None):
        raise InvalidError(
            "`dims` sizes generated inputs, but real ones are given", "leave out one of the two"
        )

    named = _named_samples(inputs, samples, fuzz)
    feeds: Callable[[Inputs], dict[str, Any]]
    if _torch.is_module(model):
        first = next(named, None)
        if first is None:
            raise InvalidError(
                "a torch.nn.Module is traced on example inputs", "call check(module, (x, ...))"
            )
        export = _torch.Export(model, first[1])
        session, feeds, named = export.session, export.feeds, itertools.chain([first], named)
    else:
        session = session_of(model)
        feeds = session._by_name
    views = _core.check(
        session._model,
        ((name, feeds(sample)) for name, sample in named),
        element=element,
        tolerance=tolerance,
        clamp=clamp,
        backward=backward,
        dims=_sizes(dims),
        fuzz=fuzz,
        seed=seed,
        prove=prove,
        ranges=[f"{name}={low}:{high}" for name, (low, high) in (ranges or {}).items()],
        suppressions=os.fsencode(suppressions),
    )
    return Report(views)


def diff(
    first: ModelSource | Session,
    second: ModelSource | Session | Mapping[str, Any],
    inputs: Inputs | None = None,
    *,
    tolerance: float = 0.01,
    dims: Mapping[str, int] | None = None,
) -> Report:
    """Finds the nodes at which two versions of a model part.

    `second` may also be what another runtime computed for `first`, as a dict of tensors by name.
    """
    _require_tolerance(tolerance)
    if dims and (inputs is not None or isinstance(second, Mapping)):
        raise InvalidError(
            "`dims` sizes generated inputs, but real ones are given", "leave out one of the two"
        )
    session = session_of(first)
    values = None if inputs is None else session._by_name(inputs)
    if isinstance(second, Mapping):
        return Report(_core.diff_against(session._model, dict(second), values, tolerance))
    return Report(_core.diff(session._model, session_of(second)._model, values, _sizes(dims), tolerance))


@overload
def optimize(
    model: ModelSource | Session,
    output: PathLike,
    *,
    inputs: Inputs | None = ...,
    dims: Mapping[str, int] | None = ...,
    disable: Sequence[str] = ...,
    tolerance: float = ...,
) -> Path: ...
@overload
def optimize(
    model: _Proto,
    *,
    inputs: Inputs | None = ...,
    dims: Mapping[str, int] | None = ...,
    disable: Sequence[str] = ...,
    tolerance: float = ...,
) -> _Proto: ...
@overload
def optimize(
    model: PathLike | bytes | bytearray | memoryview | Session,
    *,
    inputs: Inputs | None = ...,
    dims: Mapping[str, int] | None = ...,
    disable: Sequence[str] = ...,
    tolerance: float = ...,
) -> bytes: ...
def optimize(
    model: Any,
    output: PathLike | None = None,
    *,
    inputs: Inputs | None = None,
    dims: Mapping[str, int] | None = None,
    disable: Sequence[str] = (),
    tolerance: float = 1e-3,
) -> Any:
    """Simplifies a model into standard ONNX, and verifies that it gives the same results.

    Writes it to `output` and returns that path. With no `output`, returns a ModelProto for a ModelProto, and
    otherwise bytes.

    inputs: to verify on; the default is generated ones.
    dims: sizes that become fixed in the new model.
    disable: the names of passes to leave out.
    """
    _require_tolerance(tolerance)
    session = session_of(model)
    values = None if inputs is None else session._by_name(inputs)

    def write(path: PathLike) -> int:
        return _core.optimize(
            session._model, os.fsencode(path), values, _sizes(dims), list(disable), tolerance
        )

    return _written(model, output, write)


@overload
def grad(
    model: ModelSource | Session,
    output: PathLike,
    *,
    of: _Names,
    wrt: _Names,
    dims: Mapping[str, int] | None = ...,
) -> Path: ...
@overload
def grad(model: _Proto, *, of: _Names, wrt: _Names, dims: Mapping[str, int] | None = ...) -> _Proto: ...
@overload
def grad(
    model: PathLike | bytes | bytearray | memoryview | Session,
    *,
    of: _Names,
    wrt: _Names,
    dims: Mapping[str, int] | None = ...,
) -> bytes: ...
def grad(
    model: Any,
    output: PathLike | None = None,
    *,
    of: _Names,
    wrt: _Names,
    dims: Mapping[str, int] | None = None,
) -> Any:
    """Makes a standard ONNX model with the same inputs, and an output `grad_<X>` for each X of `wrt`.

    Writes it to `output` and returns that path. With no `output`, returns a ModelProto for a ModelProto, and
    otherwise bytes.

    of: outputs or other values. The gradient is that of the sum of their elements.
    wrt: inputs and weights. A `*` stands for any text.
    dims: sizes that become fixed in the new model.
    """
    session = session_of(model)
    results, variables = ([names] if isinstance(names, str) else list(names) for names in (of, wrt))

    def write(path: PathLike) -> int:
        return _core.grad(session._model, os.fsencode(path), results, variables, _sizes(dims))

    return _written(model, output, write)


def _written(model: Any, output: PathLike | None, write: Callable[[PathLike], int]) -> Any:
    """`write` returns the number of its files."""
    if output is not None:
        write(output)
        return Path(output)
    with tempfile.TemporaryDirectory(prefix="tensorsan-") as folder:
        path = Path(folder) / "model.onnx"
        if write(path) > 1:
            raise LimitError("the model is too large for one protobuf message", "give `output`, a path")
        content = path.read_bytes()
    return type(model).FromString(content) if hasattr(model, "SerializeToString") else content


class _Converting(TypedDict, total=False):
    inputs: Inputs | None
    samples: Iterable[Inputs] | PathLike | None
    dims: Mapping[str, int] | None
    tolerance: float | None
    calibration: _Calibration | None
    block_size: int | None
    narrow_io: bool
    report: PathLike


@overload
def convert(
    model: ModelSource | Session, output: PathLike, *, to: _Target, **options: Unpack[_Converting]
) -> Path: ...
@overload
def convert(model: _Proto, *, to: _Target, **options: Unpack[_Converting]) -> _Proto: ...
@overload
def convert(
    model: PathLike | bytes | bytearray | memoryview | Session, *, to: _Target, **options: Unpack[_Converting]
) -> bytes: ...
def convert(
    model: Any,
    output: PathLike | None = None,
    *,
    to: _Target,
    inputs: Inputs | None = None,
    samples: Iterable[Inputs] | PathLike | None = None,
    dims: Mapping[str, int] | None = None,
    tolerance: float | None = None,
    calibration: _Calibration | None = None,
    block_size: int | None = None,
    narrow_io: bool = False,
    report: PathLike = "",
) -> Any:
    """Converts a model to narrow types, or raises AccuracyError if it then errs by more than the tolerance.

    Writes it to `output` and returns that path. With no `output`, returns a ModelProto for a ModelProto, and
    otherwise bytes.

    inputs, samples: to calibrate and verify on. `samples` may be a folder, which is read as it is needed.
    dims: with neither, the sizes of generated inputs. "int8" needs real ones.
    tolerance: as a share of an output's size. The default depends on the target.
    calibration: how "int8" sets a range.
    block_size: how many weights of "int4-weights" share a scale.
    narrow_io: make float inputs and outputs "fp16" or "bf16" too.
    report: a file for the report, as JSON. It is written on failure too.
    """
    if tolerance is not None:
        _require_tolerance(tolerance)
    folder = b""
    if isinstance(samples, str | os.PathLike):
        if inputs is not None or not os.fspath(samples):
            raise InvalidError("a folder of samples needs a name, and no `inputs`", "give one of the two")
        folder, samples = os.fsencode(samples), None
    session = session_of(model)
    named = _named_samples(inputs, samples, 0)

    def write(path: PathLike) -> int:
        files, failure, remedy = _core.convert(
            session._model,
            os.fsencode(path),
            to,
            ((name or "the inputs", session._by_name(sample)) for name, sample in named),
            data=folder,
            dims=_sizes(dims),
            tolerance=tolerance,
            calibration=calibration,
            block_size=block_size,
            narrow_io=narrow_io,
            report=os.fsencode(report),
        )
        if failure:
            raise AccuracyError(failure, remedy)
        return files

    return _written(model, output, write)
