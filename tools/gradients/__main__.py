"""Times forward plus backward against PyTorch eager, in interleaved rounds. See docs/gradients.md."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from tools.benchmark.engines import TENSORSAN, Job
from tools.benchmark.measure import warm_memory
from tools.gradients.subjects import SUBJECTS, Eager
from tools.outputs import read_npz
from tools.zoo.catalog import MODELS
from tools.zoo.model import BENCH_SIZE


def _milliseconds(step: Callable[[], object]) -> float:
    """On a busy machine, one thread is not charged for the time that it waits for a core."""
    clock, work = time.perf_counter(), time.process_time()
    step()
    return min(time.perf_counter() - clock, time.process_time() - work) * 1e3


def _race(job: Job, step: Callable[[], object], rounds: int, runs: int) -> tuple[float, float]:
    """Other work only adds time, so the least counts."""
    ours: list[float] = []
    theirs: list[float] = []
    step()
    for _ in range(rounds):
        warm_memory()
        ours.append(TENSORSAN.time(job, runs).min_ms)
        theirs += [_milliseconds(step) for _ in range(runs)]
    return min(ours), min(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.gradients", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runs", type=int, default=8)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print("| model | with respect to | tensorsan, ms | PyTorch, ms | ratio |\n|---|---|--:|--:|--:|")
    for name in options.models:
        subject, inputs = SUBJECTS[name], MODELS[name].inputs(BENCH_SIZE)
        eager = Eager(subject)
        for label, names in (("all weights", list(eager.weights)), (f"`{subject.first}`", [subject.first])):
            with tempfile.TemporaryDirectory() as folder:
                job = Job(
                    name, subject.write_gradient(names, Path(folder) / "grad.onnx"), inputs, options.threads
                )
                ours, theirs = _race(
                    job, eager.prepare(read_npz(inputs), names), options.rounds, options.runs
                )
            print(f"| {name} | {label} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
