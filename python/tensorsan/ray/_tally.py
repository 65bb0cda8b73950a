"""Sums up checked runs as src/session/merged_runs.h does, but in parts that come from many processes."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from .._core import Evidence, FindingFields, HeadroomRow, OriginRow, ScalesRow
    from .._errors import Error

# The origin's kind and name, the finding's kind, and a count that tells equal ones of a run apart.
Key: TypeAlias = tuple[int, str, int, int]

FLOAT16 = 10
_LARGEST_FLOAT16 = 65504.0
_LARGEST_BFLOAT16 = 3.3895313892515355e38

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Case:
    """One run. Its positions count from the start of its tally."""

    positions: tuple[int, ...]  # Several for a batch.
    inputs: dict[str, Any]
    ids: tuple[Any, ...] = ()
    name: str = ""  # Rows have none, since only the driver knows where their block lies.

    def shifted(self, offset: int) -> Case:
        return replace(self, positions=tuple(position + offset for position in self.positions))


@dataclass(frozen=True)
class Entry:
    finding: FindingFields  # As the worst case showed it.
    case: Case
    runs: int  # Those that show it at this severity.
    first: tuple[int, int]  # The position of the first run that shows it, and its place among that run's.

    def harm(self) -> tuple[float, ...]:
        """The worst is the greatest. A row says more than a batch."""
        finding = self.finding
        share = finding["count"] / finding["total"] if finding["total"] else 0
        size = abs(finding["value"] or 0)
        positions = self.case.positions
        return finding["is_error"], -len(positions), share, 0 if math.isnan(size) else size, -positions[0]


def _keyed(items: Iterable[tuple[OriginRow, int, _Item]]) -> Iterator[tuple[Key, _Item]]:
    repeats: Counter[tuple[int, str, int]] = Counter()
    for origin, kind, item in items:
        key = origin[0], origin[1], kind
        yield (*key, repeats[key]), item
        repeats[key] += 1


def findings_of(evidence: Evidence) -> dict[tuple[Key, bool], FindingFields]:
    """A fault of the gradient is another fault."""
    keyed = _keyed((finding["origin"], finding["kind"], finding) for finding in evidence["findings"])
    return {(key, finding["in_gradient"]): finding for key, finding in keyed}


@dataclass
class Tally:
    """Its size depends on the model, and not on the number of runs."""

    runs: int = 0
    entries: dict[tuple[Key, bool], Entry] = field(default_factory=dict)
    headroom: dict[Key, HeadroomRow] = field(default_factory=dict)
    loss_scales: ScalesRow | None = None
    tightest: tuple[float, Case] | None = None  # The run that most fills a 16-bit type, or else the first.
    refusal: tuple[Case, Error] | None = None  # The run that ended the work.

    def add(self, case: Case, evidence: Evidence) -> None:
        """Leaves `runs` to the caller, since a row may be run more than once."""
        self.add_findings(case, findings_of(evidence))
        fill = 0.0
        for key, row in _keyed((row[0], row[1], row) for row in evidence["headroom"]):
            self._add_headroom(key, row)
            fill = max(fill, row[2] / (_LARGEST_FLOAT16 if row[1] == FLOAT16 else _LARGEST_BFLOAT16))
        self._add_fill(fill, case)
        self._add_loss_scales(evidence["loss_scales"])

    def add_findings(self, case: Case, findings: dict[tuple[Key, bool], FindingFields]) -> None:
        for place, (key, finding) in enumerate(findings.items()):
            self._add_entry(key, Entry(finding, case, 1, (case.positions[0], place)))

    def extend(self, later: Tally) -> None:
        """Takes in the runs that follow these."""
        offset = self.runs
        self.runs += later.runs
        for key, entry in later.entries.items():
            first = entry.first[0] + offset, entry.first[1]
            self._add_entry(key, replace(entry, case=entry.case.shifted(offset), first=first))
        for gauge, row in later.headroom.items():
            self._add_headroom(gauge, row)
        if later.tightest:
            self._add_fill(later.tightest[0], later.tightest[1].shifted(offset))
        self._add_loss_scales(later.loss_scales)
        if later.refusal and not self.refusal:
            self.refusal = later.refusal[0].shifted(offset), later.refusal[1]

    def _add_entry(self, key: tuple[Key, bool], new: Entry) -> None:
        old = self.entries.get(key)
        if old is not None:
            worst = max(old, new, key=Entry.harm)
            runs = sum(one.runs for one in (old, new) if one.finding["is_error"] == worst.finding["is_error"])
            new = Entry(worst.finding, worst.case, runs, min(old.first, new.first))
        self.entries[key] = new

    def _add_headroom(self, key: Key, row: HeadroomRow) -> None:
        if key not in self.headroom or row[2] > self.headroom[key][2]:
            self.headroom[key] = row

    def _add_fill(self, fill: float, case: Case) -> None:
        if self.tightest is None or fill > self.tightest[0]:
            self.tightest = fill, case

    def _add_loss_scales(self, new: ScalesRow | None) -> None:
        if new is not None:
            old = self.loss_scales or new
            self.loss_scales = max(old[0], new[0]), *(new if new[1] < old[1] else old)[1:]
