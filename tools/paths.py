"""Where the checkout, the program and the cache are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def cache_root() -> Path:
    """The folder for all that is downloaded or derived. scripts/setup.sh follows the same rule."""
    if chosen := os.environ.get("TENSORSAN_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorsan"


def program() -> Path:
    """The tensorsan executable under test."""
    return Path(os.environ.get("TENSORSAN_BIN") or ROOT / "build/bin/tensorsan").absolute()
