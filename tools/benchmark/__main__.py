"""Measures tensorsan and its peers on the zoo, and prints Markdown tables with a verdict on each target."""

import argparse
import os
import platform
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.benchmark import overhead
from tools.benchmark.engines import ENGINES, TENSORSAN, EngineError, Job, package_version
from tools.benchmark.figures import Figures
from tools.benchmark.lengths import TEXT_MODELS, measure_lengths
from tools.benchmark.matmul import measure_products
from tools.benchmark.measure import measure
from tools.benchmark.nodes import SIMPLIFIERS, measure_nodes
from tools.benchmark.table import render
from tools.paths import cache_root
from tools.zoo.catalog import MODELS
from tools.zoo.model import BENCH_SIZE

CORES = len(os.sched_getaffinity(0))
PARTS = ("models", "matmul", "lengths", "nodes")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark.sh", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, help="default: all, or three with --overhead")
    add(
        "--parts",
        nargs="+",
        choices=PARTS,
        default=PARTS,
        help="default: all; models is latency, load and memory",
    )
    add("--overhead", action="store_true", help="instead, the time and memory that checking costs")
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="default: all")
    add("--threads", nargs="+", type=positive, default=sorted({1, min(CORES, 2)}), help="default: 1 and 2")
    add("--rounds", type=positive, default=3, help="turns that each engine gets (default: 3)")
    add("--runs", type=positive, help="timed runs in a turn (default: half a second's worth in ONNX Runtime)")
    add(
        "--json",
        type=Path,
        default=cache_root() / "benchmark.json",
        help="raw figures (default: %(default)s)",
    )
    return parser.parse_args()


def cpu_name() -> str:
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else platform.machine()


def measure_parts(options: argparse.Namespace, folder: Path) -> Figures:
    engines = [engine for name, engine in ENGINES.items() if name in options.engines]
    versions = [f"{engine.name} {engine.version()}" for engine in engines]
    versions += [f"{tool} {package_version(tool)}" for tool in SIMPLIFIERS if "nodes" in options.parts]
    setting = f"{cpu_name()}, {CORES} cores; {', '.join(versions)}; float32; rounds: {options.rounds}."
    figures = Figures(setting, [engine.name for engine in engines])
    names = list(dict.fromkeys(options.models or MODELS))
    started = time.monotonic()

    def job(name: str, threads: int) -> Job:
        return Job(name, MODELS[name].fetch(), MODELS[name].inputs(BENCH_SIZE), threads)

    @contextmanager
    def step(part: str, subject: str) -> Iterator[None]:
        print(f"{time.monotonic() - started:4.0f} s  {part}: {subject}", file=sys.stderr)
        try:
            yield
        except EngineError as error:
            figures.failures.setdefault(part, []).append(f"{subject}: {error}")
        figures.save(options.json)

    for threads in options.threads:
        for name in names if "models" in options.parts else []:
            with step("models", f"{name}, threads: {threads}"):
                figures.models.append(measure(job(name, threads), engines, options.rounds, options.runs))
        if "matmul" in options.parts:
            with step("matmul", f"threads: {threads}"):
                figures.products += measure_products(threads, options.rounds, folder)
        for name in [name for name in names if name in TEXT_MODELS and "lengths" in options.parts]:
            with step("lengths", f"{name}, threads: {threads}"):
                figures.lengths.append(measure_lengths(job(name, threads), options.rounds, folder))
    for name in names if "nodes" in options.parts else []:
        with step("nodes", name):
            figures.nodes.append(measure_nodes(job(name, CORES)))
    return figures


def main() -> int:
    options = parse_options()
    if options.overhead:
        print(f"{cpu_name()}, {CORES} cores; tensorsan {TENSORSAN.version()}; rounds: {options.rounds}.")
        models, runs = options.models or overhead.DEFAULT_MODELS, options.runs or overhead.DEFAULT_RUNS
        return 0 if overhead.report(models, options.threads, options.rounds, runs) else 1
    if options.json.is_dir():
        raise OSError(f"{options.json} is a folder; give --json the name of a file")
    options.json.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        figures = measure_parts(options, Path(folder))
    print(render(figures))
    print(f"the raw figures are in {options.json}", file=sys.stderr)
    return 0 if figures.is_complete else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (EngineError, OSError) as error:
        sys.exit(f"error: {error}")
