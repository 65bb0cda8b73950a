"""A model of the zoo and its folder in the cache."""

import fcntl
import shutil
import sys
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tools.outputs import Tensors
from tools.paths import cache_root

TEST_SIZES = ("small", "medium", "large")
BENCH_SIZE = "bench"

# Raise this when a change to the exporters or the input generators must reach existing caches.
_RECIPE_VERSION = 1


class Source(Protocol):
    """Where a model comes from. Its repr identifies it in the cache."""

    def write(self, path: Path) -> None: ...


@dataclass(frozen=True)
class Model:
    name: str
    source: Source
    make_inputs: Callable[..., Tensors]  # Takes a random generator, then the values of one size.
    sizes: Mapping[str, tuple[int, ...]]
    heavy: bool = False  # Making it takes the heavy environment.

    @property
    def folder(self) -> Path:
        return cache_root() / "zoo" / self.name

    def inputs(self, size: str) -> Path:
        return self.folder / f"inputs-{size}.npz"

    def is_cached(self) -> bool:
        stamp = self.folder / "recipe.txt"
        files = [stamp, self.folder / "model.onnx", *map(self.inputs, self.sizes)]
        return all(file.is_file() for file in files) and stamp.read_text() == self._recipe()

    def fetch(self) -> Path:
        """Makes the model and its inputs unless they are cached, and returns the model's path."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with self.folder.with_name(f".{self.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self.is_cached():
                self._make()
        return self.folder / "model.onnx"

    def _recipe(self) -> str:
        return f"version {_RECIPE_VERSION}\n{self.source!r}\n{dict(self.sizes)!r}\n"

    def _make(self) -> None:
        print(f"zoo: making {self.name}", file=sys.stderr)
        staging = self.folder.with_name(f".{self.name}.partial")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        self.source.write(staging / "model.onnx")
        for size, values in self.sizes.items():
            rng = np.random.default_rng(zlib.crc32(f"{self.name}/{size}".encode()))
            feeds: dict[str, Any] = self.make_inputs(rng, *values)
            np.savez(staging / self.inputs(size).name, **feeds)
        (staging / "recipe.txt").write_text(self._recipe())
        shutil.rmtree(self.folder, ignore_errors=True)
        staging.rename(self.folder)
