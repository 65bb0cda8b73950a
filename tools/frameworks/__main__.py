"""Times tensorsan against LiteRT with XNNPACK on TFLite files, and against TensorFlow on SavedModels."""

import argparse
import importlib
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

from tools.frameworks.models import LITE_MODELS, SAVED_MODELS, feeds_for, fetch
from tools.frameworks.peers import LiteRuntime, TensorFlow
from tools.paths import ROOT

TURN_SECONDS = 0.1
PAUSE_SECONDS = 0.02  # For the other engine's threads to stop spinning.


def turn(call: Callable[[], object]) -> list[float]:
    time.sleep(PAUSE_SECONDS)
    times: list[float] = []
    while sum(times) < TURN_SECONDS or len(times) < 3:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def row(name: str, threads: int, rounds: int) -> str:
    path = fetch(name)
    session = importlib.import_module("tensorsan").load(path, threads=threads)
    peer = (LiteRuntime if name in LITE_MODELS else TensorFlow)(path, threads)
    calls = [partial(engine.run, feeds_for(session.inputs)) for engine in (session, peer)]
    times: list[list[float]] = [[], []]
    for _ in range(rounds):
        for own, call in zip(times, calls, strict=True):
            own += turn(call)
    (ours, theirs), medians = map(min, times), [statistics.median(own) for own in times]
    ratios = f"{ours / theirs:.2f} | {medians[0] / medians[1]:.2f}"
    return f"| {name} | {ours * 1e3:.3g} | {theirs * 1e3:.3g} | {ratios} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/frameworks.sh", description=__doc__)
    parser.add_argument("models", nargs="*", help="parts of their names; default: all")
    parser.add_argument("--rounds", type=int, default=10, help="the engines take turns in one process")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    if options.rounds < 1 or options.threads < 1:
        parser.error("--rounds and --threads count from 1")
    names = [
        name for name in SAVED_MODELS | LITE_MODELS if any(part in name for part in options.models or [""])
    ]
    if not names:
        parser.error(f"choose from {', '.join(SAVED_MODELS | LITE_MODELS)}")
    if any(name in SAVED_MODELS for name in names):
        threading = importlib.import_module("tensorflow").config.threading
        threading.set_intra_op_parallelism_threads(options.threads)
        threading.set_inter_op_parallelism_threads(options.threads)
    sys.path.insert(0, str(ROOT / "build/python"))

    print(
        "| model | tensorsan, ms | peer, ms | ratio of the best | of the medians |\n|---|---:|---:|---:|---:|"
    )
    for name in names:
        print(row(name, options.threads, options.rounds), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
