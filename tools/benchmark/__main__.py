"""Times tensorsan and its peers on the zoo, after comparing their outputs, and prints a Markdown table."""

import argparse
import os
import platform
import re
import sys
from pathlib import Path

from tools.benchmark import overhead
from tools.benchmark.engines import ENGINES, TENSORSAN, EngineError, Job
from tools.benchmark.measure import measure
from tools.benchmark.table import render
from tools.zoo.catalog import MODELS
from tools.zoo.model import BENCH_SIZE

CORES = len(os.sched_getaffinity(0))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark.sh", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, help="default: all, or three with --overhead")
    add("--overhead", action="store_true", help="instead, the time and memory that checking costs")
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="default: all")
    add("--threads", nargs="+", type=positive, default=sorted({1, CORES}), help="default: 1 and all cores")
    add("--rounds", type=positive, default=3, help="turns that each engine gets (default: 3)")
    add("--runs", type=positive, help="timed runs in a turn (default: a second's worth in ONNX Runtime)")
    return parser.parse_args()


def cpu_name() -> str:
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else platform.machine()


def main() -> int:
    options = parse_options()
    if options.overhead:
        print(f"{cpu_name()}, {CORES} cores; tensorsan {TENSORSAN.version()}; rounds: {options.rounds}.")
        models, runs = options.models or overhead.DEFAULT_MODELS, options.runs or overhead.DEFAULT_RUNS
        return 0 if overhead.report(models, options.threads, options.rounds, runs) else 1
    engines = [engine for name, engine in ENGINES.items() if name in options.engines]
    versions = ", ".join(f"{engine.name} {engine.version()}" for engine in engines)
    paths = {name: MODELS[name].fetch() for name in options.models or MODELS}
    results = []
    for name, path in paths.items():
        for threads in options.threads:
            print(f"timing {name}, threads: {threads}", file=sys.stderr)
            job = Job(name, path, MODELS[name].inputs(BENCH_SIZE), threads)
            results.append(measure(job, engines, options.rounds, options.runs))

    print(f"{cpu_name()}, {CORES} cores; {versions}; float32; rounds: {options.rounds}.")
    print("Milliseconds: minimum (median). A ratio below 1 means that tensorsan is faster.\n")
    print(render(results, [engine.name for engine in engines]))
    return 1 if any(TENSORSAN.name in result.failures for result in results) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (EngineError, OSError) as error:
        sys.exit(f"error: {error}")
