"""The package's exceptions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._report import Report


class Error(Exception):
    """The base of our exceptions. `message` gives the cause, and `help` the remedy, if one is known."""

    def __init__(self, message: str, help: str = "") -> None:
        super().__init__(message, help)
        self.message = message
        self.help = help

    def __str__(self) -> str:
        return f"{self.message}\n  help: {self.help}" if self.help else self.message


class InvalidError(Error, ValueError):
    """A damaged model, inputs that do not fit it, or a bad argument."""


class UnsupportedError(Error, NotImplementedError):
    """A valid model that needs something which tensorsan lacks."""


class LimitError(Error, MemoryError):
    """Past a limit, such as the machine's memory."""


class AccuracyError(Error):
    """No converted model keeps within the tolerance, or there is nothing to convert."""


class FindingError(Error):
    """A run met a fault, which `report` describes."""

    def __init__(self, report: Report) -> None:
        super().__init__(str(report))
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.report,)


_BY_KIND = {
    "invalid": InvalidError,
    "unsupported": UnsupportedError,
    "limit": LimitError,
}


def error_of(kind: str, message: str, help: str) -> Error:
    """The extension raises its errors through this."""
    return _BY_KIND.get(kind, Error)(message, help)
