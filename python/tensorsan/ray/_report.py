"""Makes a report of a tally."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .. import _core
from .._report import Finding, Report
from .._session import Session
from .._types import PathLike
from ._tally import Case, Tally

if TYPE_CHECKING:
    from .._core import RangeRow

_MOST_ROWS_NAMED = 4
_LONGEST_ID = 200


@dataclass(frozen=True, eq=False)
class Sample:
    """The run that a finding describes. `tensorsan.check(model, sample.inputs)` repeats it.

    rows, ids: the positions in the dataset, and the values of `id_column`. There are several for a fault that
        shows only in a batch, and none for a case of `fuzz`.
    """

    inputs: dict[str, Any] = field(repr=False)
    rows: tuple[int, ...]
    ids: tuple[Any, ...]


class MergedReport(Report):
    """A Report of many runs: `runs` counts them, and `sample_of` gives each finding's worst."""

    def __init__(self, views: _core.Report, runs: int, samples: Mapping[str | None, Sample]) -> None:
        super().__init__(views)
        self.runs = runs
        self._samples = samples

    def sample_of(self, finding: Finding) -> Sample:
        """The worst of the `finding.runs` samples that show it."""
        return self._samples[finding.sample]


def _listed(items: Sequence[object]) -> str:
    words = [text if len(text) <= _LONGEST_ID else text[:_LONGEST_ID] + "..." for text in map(repr, items)]
    if len(words) > _MOST_ROWS_NAMED:
        words[_MOST_ROWS_NAMED - 1 : -1] = [f"... {len(words) - _MOST_ROWS_NAMED} more ..."]
    return ", ".join(words)


def name_of(case: Case, id_column: str | None) -> str:
    if case.name:
        return case.name
    rows = (
        f"row {case.positions[0]}" if len(case.positions) == 1 else f"rows {_listed(case.positions)} together"
    )
    return f"{rows} ({id_column}={_listed(case.ids)})" if case.ids else rows


def report_of(
    session: Session,
    tally: Tally,
    *,
    suppressions: PathLike = "",
    id_column: str | None = None,
    ranges: Sequence[RangeRow] = (),
    fact: str = "",
) -> MergedReport:
    """Raises the tally's refusal, if it has one."""
    if tally.refusal:
        case, error = tally.refusal
        raise type(error)(f"{name_of(case, id_column)}: {error.message}", error.help)
    entries = sorted(tally.entries.values(), key=lambda entry: entry.first)
    cases: dict[str | None, Case] = {name_of(entry.case, id_column): entry.case for entry in entries}

    def views(shown: Case | None) -> _core.Report:
        return _core.report_of(
            session._model,
            [(entry.finding, entry.runs, name_of(entry.case, id_column)) for entry in entries],
            list(tally.headroom.values()),
            tally.loss_scales,
            list(ranges),
            tally.runs,
            fact,
            None if shown is None else (name_of(shown, id_column), shown.inputs),
            os.fsencode(suppressions),
        )

    # The page plots the first error, which is known only once the findings are sorted and suppressed.
    errors = Report(views(None)).errors
    shown = cases[errors[0].sample] if errors else tally.tightest[1] if tally.tightest else None
    samples = {
        name: Sample(case.inputs, () if case.name else case.positions, case.ids)
        for name, case in cases.items()
    }
    return MergedReport(views(shown), tally.runs, samples)
