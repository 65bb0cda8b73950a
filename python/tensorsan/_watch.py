"""Sanitizes every run of a session, as TENSORSAN_CHECK asks."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

from . import _core
from ._errors import FindingError, InvalidError
from ._report import Report
from ._types import Output, Precision, simulated_element

OnFinding: TypeAlias = Literal["raise", "log"]
Runner: TypeAlias = Callable[
    [Iterable[str] | None, dict[str, Any], _core.StopFlag | None, bool], list[Output]
]

_CHECKS: dict[str, bool | Precision] = {"": False, "0": False, "1": True, "fp16": "fp16", "bf16": "bf16"}
_logger = logging.getLogger("tensorsan")


class _Watch:
    def __init__(self, model: _core.Model, precision: Precision | None, raises: bool) -> None:
        self._model = model
        self._element = simulated_element(precision)
        self._raises = raises
        self._logged: set[tuple[str, str, str]] = set()

    def run(
        self, names: Iterable[str] | None, values: dict[str, Any], stop: _core.StopFlag | None, _grow: bool
    ) -> list[Output]:
        outputs, views = self._model.watch(names, values, stop, self._element)
        if views is not None:
            self._tell(Report(views))
        return outputs

    def _tell(self, report: Report) -> None:
        if self._raises and not report.ok:
            raise FindingError(report)
        unheard = {
            (finding.severity, finding.kind, finding.node) for finding in report.findings
        } - self._logged
        if unheard:
            self._logged |= unheard
            is_harmful = any(severity == "error" for severity, _, _ in unheard)
            _logger.log(logging.ERROR if is_harmful else logging.INFO, "%s", report)


def runner(
    model: _core.Model, check: bool | Precision | None = None, on_finding: OnFinding | None = None
) -> Runner:
    """The function that runs the model. The environment decides what the arguments leave open."""
    if check is None:
        setting = os.environ.get("TENSORSAN_CHECK", "")
        if setting not in _CHECKS:
            raise InvalidError(f"TENSORSAN_CHECK is {setting!r}", "set it to 0, 1, fp16 or bf16")
        check = _CHECKS[setting]
    action = on_finding or os.environ.get("TENSORSAN_ON_FINDING") or "raise"
    if action not in ("raise", "log"):
        name = "on_finding" if on_finding else "TENSORSAN_ON_FINDING"
        raise InvalidError(f"{name} is {action!r}", "choose raise or log")
    if not check:
        return model.run
    return _Watch(model, check if isinstance(check, str) else None, action == "raise").run
