"""For pytest and unittest."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._commands import check
from ._report import Report
from ._session import Session
from ._types import Inputs, ModelSource

if TYPE_CHECKING:
    import torch

__all__ = ["assert_clean"]


def assert_clean(
    model: ModelSource | Session | torch.nn.Module,
    inputs: Inputs | None = None,
    *,
    allow_notes: bool = True,
    **options: Any,
) -> Report:
    """Raises AssertionError with the report if `check` finds an error. The options are those of `check`."""
    __tracebackhide__ = True
    report = check(model, inputs, **options)
    if report.errors if allow_notes else report.findings:
        raise AssertionError(f"the model is not clean\n\n{report}")
    return report
