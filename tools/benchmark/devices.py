"""The batch throughput of two one-core devices, over that of two pinned one-thread processes."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tools.benchmark.engines import EngineError, call
from tools.outputs import read_npz, read_outputs
from tools.paths import ROOT, program
from tools.zoo.catalog import MODELS
from tools.zoo.model import BENCH_SIZE

LEAST_RATIO = 0.9
MOST_ERROR = 1e-5
DEFAULT_MODELS = ("minilm", "ocr-det", "ocr-rec")


def write_batch(name: str, rows: int, path: Path) -> Path:
    """Each row is the zoo's benchmark input, rolled a little further, so that no two are alike."""
    feeds: dict[str, Any] = {
        key: np.concatenate([np.roll(value, row, axis=-1) for row in range(rows)])
        for key, value in read_npz(MODELS[name].inputs(BENCH_SIZE)).items()
    }
    np.savez(path, **feeds)
    return path


def largest_error(model: Path, batch: Path, devices: str, folder: Path) -> float:
    """Of the outputs on the devices against those of one thread, as a share of the largest value."""
    names = [output.name for output in onnx.load(model, load_external_data=False).graph.output]
    call(program(), "run", model, "-i", batch, "-o", folder / "one", "--threads", "1")
    call(program(), "run", model, "-i", batch, "-o", folder / "two", "--devices", devices)
    one, two = read_outputs(folder / "one", names), read_outputs(folder / "two", names)
    return float(np.max([np.abs(two[name] - one[name]).max() / np.abs(one[name]).max() for name in names]))


def batches_per_second(cores: Sequence[int], *arguments: str | Path) -> float:
    """Of one process that may use only these cores, by its median run."""
    output = call("taskset", "-c", ",".join(map(str, cores)), program(), "bench", *arguments, "--json", "-")
    return 1000 / float(json.loads(output)["median_ms"])


def measure(name: str, cores: Sequence[int], options: argparse.Namespace, folder: Path) -> tuple[str, bool]:
    """Returns a row of the table, and whether the results agree."""
    model = Path(call(ROOT / "scripts/zoo.sh", name).strip())
    whole = write_batch(name, options.batch, folder / "whole.npz")
    half = write_batch(name, options.batch // 2, folder / "half.npz")
    devices = ",".join(map(str, cores))
    common: list[str | Path] = [model, "--runs", str(options.runs)]

    def on_devices() -> float:
        return float(options.batch * batches_per_second(cores, *common, "-i", whole, "--devices", devices))

    def in_processes() -> float:
        with ThreadPoolExecutor(len(cores)) as pool:
            rates = pool.map(
                lambda core: batches_per_second([core], *common, "-i", half, "--threads", "1"), cores
            )
            return float(options.batch // 2 * sum(rates))

    ours: list[float] = []
    theirs: list[float] = []
    for turn in range(options.rounds):
        for rates, contender in [(ours, on_devices), (theirs, in_processes)][:: 1 if turn % 2 else -1]:
            rates.append(contender())
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    error = largest_error(model, whole, devices, folder)
    agrees = error <= MOST_ERROR
    cells = [
        name,
        f"{statistics.median(ours):.1f}",
        f"{statistics.median(theirs):.1f}",
        f"{statistics.median(ratios):.1%}",
        f"{min(ratios):.0%} to {max(ratios):.0%}",
        f"{error:.1g}",
        "wrong" if not agrees else "met" if statistics.median(ratios) >= LEAST_RATIO else "missed",
    ]
    return f"| {' | '.join(cells)} |", agrees


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/devices.sh", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=DEFAULT_MODELS, help="default: %(default)s")
    add("--batch", type=int, default=8, help="rows in all; each process gets half (default: 8)")
    add("--runs", type=int, default=7, help="timed runs in each turn (default: 7)")
    add("--rounds", type=int, default=5, help="turns that each side gets (default: 5)")
    options = parser.parse_args()
    if options.batch < 2 or options.batch % 2 or options.runs < 1 or options.rounds < 1:
        parser.error("--batch must be even, and all numbers positive")
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("error: this needs two cores, and the process may use one")
    print("| model | two devices, rows/s | two processes, rows/s | ratio | rounds | error | verdict |")
    print("|---|--:|--:|--:|--:|--:|---|")
    all_agree = True
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            row, agrees = measure(name, cores, options, Path(folder))
        print(row, flush=True)
        all_agree &= agrees
    sys.exit(0 if all_agree else 1)


if __name__ == "__main__":
    try:
        main()
    except (EngineError, OSError) as error:
        sys.exit(f"error: {error}")
