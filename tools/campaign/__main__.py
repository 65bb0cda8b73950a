"""Plants seeded faults in the zoo, and counts how many tensorsan reports first, at the right node."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from tools.campaign.trials import CAMPAIGN, REQUIRED_RATE, Trial, run


def table(title: str, trials: Sequence[Trial], key: Callable[[Trial], str]) -> str:
    lines = [f"| {title} | planted | reported first |", "| --- | ---: | ---: |"]
    for name in sorted(set(map(key, trials))):
        verdicts = [trial.is_right for trial in trials if key(trial) == name]
        lines.append(f"| {name} | {len(verdicts)} | {sum(verdicts)} |")
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/campaign.sh", description=__doc__)
    models = list(dict.fromkeys(batch.model for batch in CAMPAIGN))
    parser.add_argument("--models", nargs="+", choices=models, default=models, help="default: all")
    parser.add_argument("--seed", type=int, default=0, help="chooses the places (default: 0)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the models and inputs of the misses")
    options = parser.parse_args()
    if options.seed < 0:
        parser.error("the seed must not be negative")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)

    trials = []
    for trial in run([b for b in CAMPAIGN if b.model in options.models], options.seed, options.keep):
        trials.append(trial)
        line = f"{trial.model}, {trial.planter} at {trial.place}: errors: {trial.errors}"
        print(f"{len(trials)}: {line if trial.is_right else f'MISSED {trial}'}", file=sys.stderr)

    right = [trial for trial in trials if trial.is_right]
    print(table("model", trials, lambda trial: trial.model))
    print(table("fault", trials, lambda trial: trial.planter.replace("_", " ")))
    print(f"{len(right)} of {len(trials)} faults were reported first, at the right node.")
    print(f"{sum(trial.errors == 1 for trial in right)} of those were the only error of their run.")
    return 0 if len(right) >= REQUIRED_RATE * len(trials) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"error: {error}")
