"""onnxruntime's exceptions, and which of them stands for each of ours."""

from __future__ import annotations

import os
from pathlib import Path

from .. import _core
from .._errors import Error, FindingError, InvalidError, UnsupportedError


class Fail(Exception): ...


class InvalidArgument(Exception): ...


class NoSuchFile(Exception): ...


class InvalidProtobuf(Exception): ...


class InvalidGraph(Exception): ...


class NotImplemented(Exception): ...


class RuntimeException(Exception): ...


# We never raise these, but applications name them in `except` clauses.
class NoModel(Exception): ...


class EngineError(Exception): ...


class ModelLoaded(Exception): ...


class EPFail(Exception): ...


class NotFound(Exception): ...


_CODES: dict[type[Exception], str] = {
    Fail: "1 : FAIL",
    InvalidArgument: "2 : INVALID_ARGUMENT",
    NoSuchFile: "3 : NO_SUCHFILE",
    InvalidProtobuf: "7 : INVALID_PROTOBUF",
    NotImplemented: "9 : NOT_IMPLEMENTED",
    InvalidGraph: "10 : INVALID_GRAPH",
}


def status(kind: type[Exception], cause: object) -> Exception:
    """Applications look for the code in the text, so it has onnxruntime's form."""
    return kind(f"[ONNXRuntimeError] : {_CODES[kind]} : tensorsan: {cause}")


def _kind_of_damage(source: str | bytes) -> type[Exception]:
    if isinstance(source, str) and not Path(source).is_file():
        return InvalidProtobuf
    try:
        return (
            InvalidGraph
            if _core.holds_graph(os.fsencode(source), isinstance(source, str))
            else InvalidArgument
        )
    except Error:
        return InvalidProtobuf


def of_load(error: Error | OSError, source: str | bytes) -> Exception:
    if isinstance(error, FileNotFoundError):
        return status(NoSuchFile, f"{source!r} does not exist")
    if isinstance(error, InvalidError):
        return status(_kind_of_damage(source), error)
    return status(NotImplemented if isinstance(error, UnsupportedError) else Fail, error)


def of_run(error: Error) -> Exception:
    if isinstance(error, FindingError):
        kinds = {finding.kind for finding in error.report.errors}
        return status(InvalidArgument if "out-of-bounds" in kinds else Fail, error)
    if isinstance(error, InvalidError):
        return status(InvalidArgument, error)
    return status(NotImplemented if isinstance(error, UnsupportedError) else Fail, error)
