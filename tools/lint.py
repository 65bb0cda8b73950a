#!/usr/bin/env python3
"""Checks formatting, lint and types: clang-format and clang-tidy for C++, ruff and mypy for Python."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tools.paths import ROOT, cache_root
from tools.tidy import Tidy, Unit, read_units

FOLDERS = ("src", "include", "python", "tests", "benchmarks", "tools", "examples")


def run(tool: Sequence[str | Path], files: Sequence[Path]) -> bool:
    return not files or subprocess.run([*tool, *files], cwd=ROOT).returncode == 0


def lint_python(files: Sequence[Path]) -> bool:
    tools = cache_root() / "venv/bin"
    typed = [file for file in files if not file.is_relative_to(ROOT / "tests")]
    results = [
        run([tools / "ruff", "check", "--quiet"], files),
        run([tools / "ruff", "format", "--check", "--quiet"], files),
        run([tools / "mypy", "--no-error-summary", "--cache-dir", cache_root() / "mypy"], typed),
    ]
    return all(results)


def unit_for(file: Path, units: dict[Path, Unit]) -> Unit | None:
    """A header is checked through its own source file, or else through one that includes it."""
    if own := units.get(file.with_suffix(".cc")):
        return own
    return next((unit for unit in units.values() if unit.source.exists() and file in unit.files()), None)


def tidy_cpp(files: Sequence[Path], build: Path) -> bool:
    if not files:
        return True
    if not (build / "compile_commands.json").is_file():
        sys.exit(f"error: {build} has no compile_commands.json\n  help: run cmake --preset release")
    units = read_units(build)
    chosen: set[Unit] = set()
    clean = True
    for file in files:
        if unit := unit_for(file, units):
            chosen.add(unit)
        else:
            print(f"error: nothing in {build} compiles {file}\n  help: configure again, with the tests on")
            clean = False
    tidy = Tidy(ROOT, build, cache_root() / "clang-tidy")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for diagnostics in pool.map(tidy.check, sorted(chosen, key=lambda unit: unit.source)):
            print(diagnostics, end="", flush=True)
            clean = clean and not diagnostics
    return clean


def expand(paths: Sequence[Path]) -> list[Path]:
    return sorted(
        {file.resolve() for path in paths for file in (path.rglob("*") if path.is_dir() else [path])}
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="files or folders (default: all)")
    parser.add_argument(
        "--build", type=Path, default=ROOT / "build", metavar="DIR", help="a configured build"
    )
    options = parser.parse_args()
    for path in options.files:
        if not path.exists():
            parser.error(f"{path} does not exist")

    files = expand(options.files or [ROOT / folder for folder in FOLDERS])
    cpp = [file for file in files if file.suffix in (".h", ".hpp", ".cc")]
    python = [file for file in files if file.suffix in (".py", ".pyi")]
    try:
        results = [
            run(["clang-format-19", "--dry-run", "--Werror"], cpp),
            lint_python(python),
            tidy_cpp(cpp, options.build.resolve()),
        ]
    except FileNotFoundError as error:
        sys.exit(f"error: {error.filename} is missing\n  help: scripts/setup.sh test installs the linters")
    print(f"lint {'passed' if all(results) else 'FAILED'}: {len(cpp)} C++ and {len(python)} Python files")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
