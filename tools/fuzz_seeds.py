"""Writes the seeds of fuzz targets, and lists them for libFuzzer's -seed_inputs.

The seeds of tests/fuzz/NAME.cc are what the function `seeds` of tests/fuzz/NAME_seeds.py yields: bytes, the
same on every run. It may import the builders of tests/python.
"""

import argparse
import hashlib
import runpy
import shutil
import sys
from pathlib import Path

from tools.paths import ROOT

TARGETS = ROOT / "tests/fuzz"


def write_seeds(target: str, folder: Path) -> int:
    source = TARGETS / f"{target}_seeds.py"
    if not source.is_file():
        sys.exit(f"error: {source} is missing\n  help: write it, with a function `seeds` that yields bytes")
    seeds: dict[Path, bytes] = {
        folder / target / hashlib.sha256(seed).hexdigest()[:16]: seed
        for seed in runpy.run_path(str(source))["seeds"]()
    }
    shutil.rmtree(folder / target, ignore_errors=True)
    (folder / target).mkdir(parents=True)
    for path, seed in seeds.items():
        path.write_bytes(seed)
    # libFuzzer would add its own finds to a folder.
    (folder / f"{target}.list").write_text(",".join(map(str, seeds)))
    return len(seeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets NAME/ and NAME.list for each target")
    parser.add_argument("targets", nargs="+", choices=sorted(path.stem for path in TARGETS.glob("*.cc")))
    options = parser.parse_args()
    sys.path.insert(0, str(ROOT / "tests/python"))
    for target in options.targets:
        print(f"{target}: {write_seeds(target, options.folder)} seeds")


if __name__ == "__main__":
    main()
