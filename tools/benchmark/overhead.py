"""Times `bench --check` and `bench --check --as fp16` against a plain `bench`, with their peak memory."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tools.benchmark.engines import EngineError, Job
from tools.outputs import read_npz
from tools.paths import ROOT, program
from tools.zoo.catalog import MODELS
from tools.zoo.inputs import padded
from tools.zoo.model import BENCH_SIZE

DEFAULT_MODELS = ("resnet50", "minilm", "distilgpt2")
DEFAULT_RUNS = 20
MODES = {"plain": (), "--check": ("--check",), "--check --as fp16": ("--check", "--as", "fp16")}


@dataclass(frozen=True)
class Sample:
    min_ms: float
    median_ms: float
    diagnosed_runs: int
    peak_mib: float


def _peak_mib(arguments: Sequence[str | Path], expected: int = 0) -> float:
    """Runs the program, and returns its largest resident size."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen([program(), *arguments], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != expected:
            log.seek(0)
            raise EngineError(f"exit status {process.returncode}: {' '.join(log.read(300).split())}")
    return usage.ru_maxrss / 1024


def _sample(job: Job, mode: str, runs: int, folder: Path) -> Sample:
    path = folder / "timing.json"
    peak = _peak_mib(["bench", *job.arguments(), *MODES[mode], "--runs", str(runs), "--json", path])
    fields = json.loads(path.read_text())
    return Sample(fields["min_ms"], fields["median_ms"], fields["diagnosed_runs"], peak)


def _diagnosis_mib(job: Job, folder: Path) -> float:
    """With a NaN in a float input, or else with a token outside its table."""
    feeds: dict[str, Any] = read_npz(job.inputs)
    first = next(iter(feeds.values()))
    first.flat[first.size // 2] = np.nan if first.dtype.kind == "f" else 2**30
    np.savez(folder / "faulty.npz", **feeds)
    return _peak_mib(["check", *replace(job, inputs=folder / "faulty.npz").arguments()], expected=1)


def _jobs(name: str, threads: int, folder: Path) -> list[Job]:
    """A model with a mask runs with a quarter of its tokens padded, on either side."""
    if not MODELS[
        name
    ].is_cached():  # Linux counts this process's peak as each child's, so it must stay small.
        subprocess.run([sys.executable, "-m", "tools.zoo", name], cwd=ROOT, stdout=sys.stderr, check=True)
    job = Job(name, MODELS[name].fetch(), MODELS[name].inputs(BENCH_SIZE), threads)
    feeds = read_npz(job.inputs)
    if "attention_mask" not in feeds:
        return [job]
    jobs = []
    for side in ("right", "left"):
        mask = feeds["attention_mask"].copy()
        mask[:, : mask.shape[1] // 4] = 0
        tensors: dict[str, Any] = padded(feeds | {"attention_mask": mask}, side)
        np.savez(folder / f"{name}-{side}.npz", **tensors)
        jobs.append(replace(job, name=f"{name}, {side}-padded", inputs=folder / f"{name}-{side}.npz"))
    return jobs


def _times(samples: Sequence[Sample]) -> tuple[float, float]:
    return min(s.min_ms for s in samples), statistics.median(s.median_ms for s in samples)


def render_row(job: Job, samples: dict[str, list[Sample]], diagnosis_mib: float) -> str:
    """A mode that failed has no samples."""
    least, median = _times(samples["plain"])
    cells = [job.name, str(job.threads), f"{least:.2f} ({median:.2f})"]
    for taken in list(samples.values())[1:]:
        if not taken:
            cells.append("n/a")
            continue
        mark = " *" if any(sample.diagnosed_runs for sample in taken) else ""
        cells.append(f"{_times(taken)[0] / least:.3f} ({_times(taken)[1] / median:.3f}){mark}")
    cells += [f"{max(s.peak_mib for s in taken):.0f}" if taken else "n/a" for taken in samples.values()]
    return f"| {' | '.join(cells)} | {diagnosis_mib:.0f} |"


def _measure(job: Job, rounds: int, runs: int, folder: Path) -> dict[str, list[Sample]]:
    samples: dict[str, list[Sample]] = {mode: [] for mode in MODES}
    modes = list(MODES)
    for _ in range(rounds):
        for mode in list(modes):
            try:
                samples[mode].append(_sample(job, mode, runs, folder))
            except EngineError as error:
                if mode == "plain":
                    raise
                print(f"{job.name}, {mode}: {error}", file=sys.stderr)
                samples[mode] = []
                modes.remove(mode)
        modes.append(modes.pop(0))  # The modes take turns at going first.
    return samples


def report(models: Sequence[str], threads: Sequence[int], rounds: int, runs: int) -> bool:
    """Prints a Markdown table. False if a mode could not be timed."""
    print("Minimum (median); * marks times that include a diagnosis. MiB are peak resident memory.\n")
    checks = list(MODES)[1:]
    header = ["model", "threads", "plain, ms", *(f"`{mode}` / plain" for mode in checks)]
    header += [f"{name}, MiB" for name in ("plain", *(f"`{mode}`" for mode in checks), "diagnosis")]
    print(f"| {' | '.join(header)} |\n| --- |{' ---: |' * (len(header) - 1)}")
    complete = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for job in [job for name in models for count in threads for job in _jobs(name, count, folder)]:
            samples = _measure(job, rounds, runs, folder)
            complete = complete and all(samples.values())
            print(render_row(job, samples, _diagnosis_mib(job, folder)), flush=True)
    return complete
