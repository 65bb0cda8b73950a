"""Checks rows in batches, and pins each finding on the rows that cause it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._errors import Error, LimitError
from .._session import Port, Session
from ._rows import Rows
from ._tally import FLOAT16, Case, Key, Tally, findings_of

if TYPE_CHECKING:
    from .._core import CheckRow, Evidence, FindingFields


def _has_rows_first(port: Port, output: Any, count: int) -> bool:
    is_fixed = port.shape is not None and any(isinstance(size, int) for size in port.shape[:1])
    return isinstance(output, np.ndarray) and output.shape[:1] == (count,) and not is_fixed


def _smaller_rows(batch: list[int], ports: Sequence[Port], outputs: list[Any]) -> list[list[int]]:
    """Groups the rows whose outputs are less than half the batch's largest, by their power of two.

    The screen sees underflow as a change relative to the largest output, at half the tolerance. So a large
    row can hide a small one's, but not that of a row of its own size.
    """
    levels = []
    for port, output in zip(ports, outputs, strict=True):
        if isinstance(output, np.ndarray) and output.dtype.kind not in "fV":
            continue
        if not _has_rows_first(port, output, len(batch)):
            return [[row] for row in batch]  # Their sizes are unknown.
        sizes = np.abs(output.astype(np.float64)).reshape(len(batch), output.size // len(batch))
        peaks = sizes.max(axis=1, initial=0, where=np.isfinite(sizes))
        if peaks.any():
            with np.errstate(divide="ignore"):
                levels.append(np.floor(np.log2(peaks.max() / peaks)).tolist())
    groups: dict[tuple[float, ...], list[int]] = {}
    for row, *level in zip(batch, *levels, strict=True):
        if any(level):
            groups.setdefault(tuple(level), []).append(row)
    return list(groups.values())


class _Refused(Exception):
    """The tally holds the cause."""


class _Narrowing:
    def __init__(self, session: Session, rows: Rows, ids: Sequence[Any] | None, options: CheckRow) -> None:
        self._session = session
        self._rows = rows
        self._ids = ids
        self._options = options
        self.tally = Tally(runs=len(rows))

    def check(self, batch: list[int], is_even: bool = False) -> None:
        if len(batch) == 1:
            self._check_alone(batch)
            return
        try:
            case, evidence, outputs = self._examine(batch)
        except Error as error:
            self._check_alone(batch)  # A row that does not fit is named.
            if isinstance(error, LimitError):
                return
            raise
        if evidence["diagnosed"] or evidence["findings"]:
            alone = self._check_alone(batch)
            for key, finding in findings_of(evidence).items():
                if key not in alone or finding["is_error"] > alone[key]:
                    self._add_joint(case, key, finding)
            return
        if not evidence["headroom"]:  # Then any run will do for the page, and a batch may be large.
            case = self._case(batch[:1], self._rows.feeds(batch[:1]))
        self.tally.add(case, evidence)
        if not is_even and any(element == FLOAT16 for _, element, _ in evidence["headroom"]):
            for group in _smaller_rows(batch, self._session.outputs, outputs):
                self.check(group, is_even=True)

    def _check_alone(self, batch: list[int]) -> dict[tuple[Key, bool], bool]:
        """Gives what the rows show, and whether it is an error in any."""
        shown: dict[tuple[Key, bool], bool] = {}
        for row in batch:
            try:
                case, evidence, _ = self._examine([row])
            except Error as error:
                self.tally.refusal = self._case([row], {}), error
                raise _Refused from None
            self.tally.add(case, evidence)
            for key, finding in findings_of(evidence).items():
                shown[key] = shown.get(key, False) or finding["is_error"]
        return shown

    def _add_joint(self, case: Case, key: tuple[Key, bool], finding: FindingFields) -> None:
        """No row shows it alone. It goes to the batch, halved for as long as a half shows it."""
        batch = list(case.positions)
        middle = len(batch) // 2
        for half in (batch[:middle], batch[middle:]):
            if len(half) > 1:
                part, evidence, _ = self._examine(half)
                found = findings_of(evidence).get(key)
                if found is not None and found["is_error"] == finding["is_error"]:
                    self._add_joint(part, key, found)
                    return
        self.tally.add_findings(case, {key: finding})

    def _case(self, batch: list[int], inputs: dict[str, Any]) -> Case:
        ids = self._ids
        return Case(tuple(batch), inputs, () if ids is None else tuple(ids[row] for row in batch))

    def _examine(self, batch: list[int]) -> tuple[Case, Evidence, list[Any]]:
        inputs = self._rows.feeds(batch)
        return self._case(batch, inputs), *_core.examine(self._session._model, inputs, self._options)


def check_rows(
    session: Session, rows: Rows, ids: Sequence[Any] | None, options: CheckRow, batch_size: int
) -> Tally:
    # A quantiser collapses a tensor only as a whole, so a batch hides the collapse of one row.
    if _core.quantizes(session._model):
        batch_size = 1
    narrowing = _Narrowing(session, rows, ids, options)
    with contextlib.suppress(_Refused):
        for batch in rows.batches(batch_size):
            narrowing.check(batch)
    return narrowing.tally
