"""Runs tensor graphs on the CPU, and finds where their numbers go wrong.

    outputs = tensorsan.load("model.onnx").run({"x": x})
    print(tensorsan.check("model.onnx", {"x": x}, precision="fp16"))

`tensorsan.onnxruntime` stands in for onnxruntime.
"""

from . import _core, testing
from ._commands import check, convert, diff, grad, optimize
from ._errors import AccuracyError, Error, FindingError, InvalidError, LimitError, UnsupportedError
from ._report import Finding, Layer, Report
from ._session import Port, Session, load, run
from ._tape import Tape

__version__ = _core.version

__all__ = [
    "AccuracyError",
    "Error",
    "Finding",
    "FindingError",
    "InvalidError",
    "Layer",
    "LimitError",
    "Port",
    "Report",
    "Session",
    "Tape",
    "UnsupportedError",
    "check",
    "convert",
    "diff",
    "grad",
    "load",
    "optimize",
    "run",
    "testing",
]

# Tracebacks and pickles then use the public names.
for _public in (
    AccuracyError,
    Error,
    Finding,
    FindingError,
    InvalidError,
    Layer,
    LimitError,
    Port,
    Report,
    Session,
    Tape,
    UnsupportedError,
):
    _public.__module__ = __name__
