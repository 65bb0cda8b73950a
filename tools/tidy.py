"""Runs clang-tidy, and remembers by content which files passed."""

import functools
import hashlib
import json
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

CLANG_TIDY = (
    "clang-tidy-22"  # Earlier versions also search the system headers, which takes three times as long.
)
_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """A source file and how it is compiled."""

    source: Path
    directory: Path
    flags: tuple[str, ...]

    def files(self) -> set[Path]:
        """The source and each header that it may include from its -I folders, whatever #if says."""
        folders = [self.directory / flag[2:] for flag in self.flags if flag.startswith("-I")]
        found = {self.source}
        pending = [self.source]
        while pending:
            includer = pending.pop()
            for name in _INCLUDE.findall(includer.read_bytes()):
                candidates = (folder / name.decode() for folder in [includer.parent, *folders])
                header = next((path.resolve() for path in candidates if path.is_file()), None)
                if header is not None and header not in found:
                    found.add(header)
                    pending.append(header)
        return found


def _analysis_flags(command: str) -> tuple[str, ...]:
    """Drops the compiler, the file names and -Werror: warnings are the build's business."""
    flags = []
    words = iter(shlex.split(command)[1:])
    for word in words:
        if word in ("-o", "-c"):
            next(words)
        elif word != "-Werror":
            flags.append(word)
    return tuple(flags)


def read_units(build: Path) -> dict[Path, Unit]:
    units = [
        Unit(Path(entry["file"]).resolve(), Path(entry["directory"]), _analysis_flags(entry["command"]))
        for entry in json.loads((build / "compile_commands.json").read_text())
    ]
    return {unit.source: unit for unit in units}


@functools.cache
def _version() -> str:
    text = subprocess.run([CLANG_TIDY, "--version"], capture_output=True, text=True, check=True).stdout
    return text.split("Host CPU")[0]


@dataclass(frozen=True)
class Tidy:
    root: Path
    build: Path
    cache: Path

    def key(self, unit: Unit) -> str:
        """The same for equal content in any checkout and any build folder."""
        configs = [
            folder / ".clang-tidy" for folder in unit.source.parents if folder.is_relative_to(self.root)
        ]
        files = unit.files() | {config for config in configs if config.is_file()}
        contents = sorted(
            (self._portable(str(path)), hashlib.sha256(path.read_bytes()).hexdigest()) for path in files
        )
        command = [self._portable(word) for word in (str(unit.source), *unit.flags)]
        return hashlib.sha256(json.dumps([_version(), command, contents]).encode()).hexdigest()

    def check(self, unit: Unit) -> str:
        """Returns the diagnostics, which are empty if the unit is clean."""
        key = self.key(unit)
        if (self.cache / key).exists():
            return ""
        result = subprocess.run(
            [CLANG_TIDY, "--quiet", unit.source, "--", *unit.flags, "-Wno-unknown-warning-option"],
            cwd=unit.directory,
            capture_output=True,
            errors="replace",
        )
        if result.returncode != 0:
            return f"{result.stdout}{result.stderr}{unit.source}: {CLANG_TIDY} failed\n"
        if self.key(unit) == key:  # A file that was edited meanwhile has not been checked.
            self.cache.mkdir(parents=True, exist_ok=True)
            (self.cache / key).touch()
        return ""

    def _portable(self, text: str) -> str:
        return text.replace(str(self.build), "<build>").replace(str(self.root), "<root>")
