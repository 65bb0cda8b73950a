"""How the time and memory of a command grow when a model becomes ten times as large."""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.benchmark import scale_models
from tools.benchmark.engines import EngineError, call
from tools.benchmark.measure import warm_memory
from tools.paths import program

MOST_GROWTH = 12
SIZES = {
    "chain": (1_000, 10_000, 100_000),
    "wide": (1_000, 10_000, 100_000),
    "loop": (1_000, 10_000, 100_000),
    "weights": (10, 100, 1_000),
}
COMMANDS = ("run", "check", "opt")

# Linux counts a parent's memory toward its child's peak, so a process smaller than tensorsan starts it.
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Cost:
    """Of a whole process. The time is that of the CPU, which a busy machine moves less than the clock's."""

    seconds: float
    mebibytes: float


def cost_of(command: str, model: Path) -> Cost:
    with tempfile.TemporaryDirectory(dir=model.parent) as folder:
        arguments: list[str | Path] = [program(), command, model, "--threads", "1"]
        if command == "opt":
            arguments += ["-o", Path(folder) / "model.onnx"]
        seconds, kibibytes = call(sys.executable, "-S", "-c", _LAUNCHER, *arguments).split()[-2:]
    return Cost(float(seconds), int(kibibytes) / 1024)


def measure_costs(command: str, models: Mapping[int, Path], rounds: int) -> dict[int, Cost]:
    """The sizes take turns. Other work only adds time, so the least counts; of memory, the most does."""
    costs: dict[int, list[Cost]] = {size: [] for size in models}
    for _, size in itertools.product(range(rounds), models):
        if costs[size]:
            warm_memory(round(2 * costs[size][0].mebibytes) << 20)  # `opt` also fills the page cache.
        costs[size].append(cost_of(command, models[size]))
    return {
        size: Cost(min(cost.seconds for cost in found), max(cost.mebibytes for cost in found))
        for size, found in costs.items()
    }


def growths(costs: Sequence[Cost]) -> tuple[float, float]:
    """The greatest ratios of time and of memory from one size to the next."""
    steps = list(itertools.pairwise(costs))
    return max(b.seconds / a.seconds for a, b in steps), max(b.mebibytes / a.mebibytes for a, b in steps)


def row(family: str, command: str, costs: Mapping[int, Cost]) -> str:
    time, memory = growths(list(costs.values()))
    cells = [
        family,
        command,
        " / ".join(f"{size:,}" for size in costs),
        " / ".join(f"{cost.seconds * 1000:.0f}" for cost in costs.values()),
        f"{time:.1f}",
        " / ".join(f"{cost.mebibytes:.0f}" for cost in costs.values()),
        f"{memory:.1f}",
        "met" if max(time, memory) <= MOST_GROWTH else "missed",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/scale.sh", description=__doc__)
    add = parser.add_argument
    add("--families", nargs="+", choices=SIZES, default=list(SIZES), help="default: all")
    add("--commands", nargs="+", choices=COMMANDS, default=COMMANDS, help="default: all")
    add("--smallest", type=int, help="measure this size, and 10 and 100 times it")
    add("--rounds", type=int, default=3, help="turns that each size gets (default: 3)")
    options = parser.parse_args()
    if options.rounds < 1 or (options.smallest is not None and options.smallest < 1):
        parser.error("--rounds and --smallest must be at least 1")
    print("| family | command | sizes | CPU, ms | worst growth | peak, MiB | worst growth | verdict |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    for family in options.families:
        sizes = [options.smallest * 10**step for step in range(3)] if options.smallest else SIZES[family]
        with tempfile.TemporaryDirectory() as folder:
            models = {size: Path(folder) / f"{size}.onnx" for size in sizes}
            for size, path in models.items():
                scale_models.write(family, size, path)
            for command in options.commands:
                print(row(family, command, measure_costs(command, models, options.rounds)), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (EngineError, OSError) as error:
        sys.exit(f"error: {error}")
