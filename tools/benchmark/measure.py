"""Times the engines on one job in interleaved rounds, and compares their outputs."""

import contextlib
import mmap
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from tools.benchmark.engines import ORACLE, Engine, EngineError, Job, Timing
from tools.outputs import mismatches

_TURN_MS = 500
_WARM_BYTES = 1 << 30


@dataclass
class Result:
    """Each engine is in either `rounds` or `failures`."""

    model: str
    threads: int
    runs: int
    rounds: dict[str, list[Timing]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def timing(self, engine: str) -> Timing | None:
        """Other work only adds time, so the least counts; of memory, the most does."""
        if not (rounds := self.rounds.get(engine)):
            return None
        return Timing(
            min(timing.min_ms for timing in rounds),
            statistics.median(timing.median_ms for timing in rounds),
            min(timing.first_result_ms for timing in rounds),
            max(timing.peak_memory_bytes for timing in rounds),
        )


def warm_memory(size: int = _WARM_BYTES) -> None:
    """Some virtual machines hand idle pages back to their host, which makes a first touch very slow.

    Without this, an engine's load time would depend on how much the process before it had just freed.
    """
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as pages:
        with contextlib.suppress(OSError):  # A kernel may lack huge pages.
            pages.madvise(mmap.MADV_HUGEPAGE)
        pages[:: mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)


def measure(job: Job, engines: Sequence[Engine], rounds: int, runs: int | None) -> Result:
    pilot, expected = ORACLE.time_with_outputs(job, 1)  # This also brings the files into the page cache.
    result = Result(job.name, job.threads, runs or min(max(round(_TURN_MS / pilot.min_ms), 4), 2000))
    for turn in range(rounds):
        first = turn % len(engines)  # The engines take turns at going first.
        for engine in [*engines[first:], *engines[:first]]:
            if engine.name in result.failures:
                continue
            warm_memory()
            try:
                if turn > 0:
                    result.rounds[engine.name].append(engine.time(job, result.runs))
                    continue
                timing, outputs = engine.time_with_outputs(job, result.runs)
                if wrong := mismatches(outputs, expected):
                    raise EngineError(wrong[0])
                result.rounds[engine.name] = [timing]
            except EngineError as error:
                result.failures[engine.name] = str(error)
                result.rounds.pop(engine.name, None)
    return result
