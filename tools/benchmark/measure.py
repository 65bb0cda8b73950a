"""Compares the engines' outputs on one job, then times them in interleaved rounds."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from tools.benchmark.engines import ORACLE, Engine, EngineError, Job, Timing
from tools.outputs import mismatches


@dataclass
class Result:
    """Each engine is in either `timings` or `failures`."""

    job: Job
    runs: int
    timings: dict[str, Timing] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def _runs_for_a_second(job: Job) -> int:
    return min(max(round(1000 / ORACLE.time(job, 3).min_ms), 5), 2000)


def _verify(result: Result, engines: Sequence[Engine]) -> None:
    expected = ORACLE.outputs(result.job)
    for engine in engines:
        try:
            if engine is not ORACLE and (wrong := mismatches(engine.outputs(result.job), expected)):
                result.failures[engine.name] = "; ".join(wrong)
        except EngineError as error:
            result.failures[engine.name] = str(error)


def measure(job: Job, engines: Sequence[Engine], rounds: int, runs: int | None) -> Result:
    result = Result(job, runs or _runs_for_a_second(job))
    _verify(result, engines)
    samples: dict[str, list[Timing]] = {engine.name: [] for engine in engines}
    for turn in range(rounds):
        first = turn % len(engines)  # The engines take turns at going first.
        for engine in [*engines[first:], *engines[:first]]:
            try:
                if engine.name not in result.failures:
                    samples[engine.name].append(engine.time(job, result.runs))
            except EngineError as error:
                result.failures[engine.name] = str(error)
    for name, timings in samples.items():
        if name not in result.failures:
            result.timings[name] = Timing(
                min(timing.min_ms for timing in timings),
                statistics.median(timing.median_ms for timing in timings),
            )
    return result
