"""Makes `import onnxruntime` give the drop-in."""

from __future__ import annotations

import importlib
import importlib.metadata
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ._host import API_VERSION

_FOLDER = str(Path(__file__).with_name("_path"))


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return (
            f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {API_VERSION}\n"
            if filename == "METADATA"
            else None
        )

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(_FOLDER, path)


class _DistributionFinder(importlib.metadata.DistributionFinder):
    """Some libraries take a package for absent unless importlib.metadata knows its version."""

    def find_spec(self, *_: object, **__: object) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[importlib.metadata.Distribution]:
        if context is not None and context.name == "onnxruntime":
            yield _Distribution()


def announce_version() -> None:
    if not any(isinstance(finder, _DistributionFinder) for finder in sys.meta_path):
        sys.meta_path.append(_DistributionFinder())


def install() -> None:
    """From now on `import onnxruntime` gives the drop-in, in this process and in those that it starts."""
    loaded = sys.modules.get("onnxruntime")
    if loaded is not None and _FOLDER not in (getattr(loaded, "__file__", None) or ""):
        raise RuntimeError("onnxruntime is already imported: call install() before whatever imports it")
    if _FOLDER not in sys.path:
        sys.path.insert(0, _FOLDER)
    inherited = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    if _FOLDER not in inherited:
        os.environ["PYTHONPATH"] = os.pathsep.join([_FOLDER, *inherited])
    importlib.import_module("onnxruntime")
