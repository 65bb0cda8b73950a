"""Cuts a search into shards, each of which is a `check(fuzz=..., seed=...)` of its own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import _core
from .._session import Session
from ._tally import Case, Tally

if TYPE_CHECKING:
    from .._core import CheckRow, Evidence, RangeRow

SEED_BITS = 32


@dataclass(frozen=True)
class Search:
    samples: list[dict[str, Any]]
    options: CheckRow
    cases: int
    shards: int
    seed: int
    dims: dict[str, int]
    ranges: list[str]

    def searched_ranges(self, session: Session) -> list[RangeRow]:
        """Runs no case, but refuses bad ranges and sizes."""
        return _core.fuzz(
            session._model, self.samples, self.options, 0, 0, self.dims, self.ranges, lambda *_: None
        )

    def run(self, session: Session, shard: int) -> Tally:
        seed = self.seed << SEED_BITS | shard  # So that searches with different seeds share no shard.
        tally = Tally(runs=self.cases // self.shards + (shard < self.cases % self.shards))

        def add(number: int, description: str, inputs: dict[str, Any], evidence: Evidence) -> None:
            tally.add(
                Case((number - 1,), inputs, name=f"fuzz case {number} of seed {seed}: {description}"),
                evidence,
            )

        _core.fuzz(session._model, self.samples, self.options, tally.runs, seed, self.dims, self.ranges, add)
        return tally
