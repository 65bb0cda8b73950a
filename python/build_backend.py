"""scikit-build-core's backend, and then auditwheel, so that any wheel carries the libraries that it needs."""

import subprocess
import sys
import tempfile
from pathlib import Path
from shutil import move
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    with tempfile.TemporaryDirectory() as folder:
        wheel = Path(folder, build.build_wheel(folder, config_settings, metadata_directory))
        repaired = Path(folder, "repaired")
        repair = subprocess.run([sys.executable, "-m", "auditwheel", "repair", "-w", repaired, wheel])
        if repair.returncode == 0:
            (wheel,) = repaired.glob("*.whl")
        else:
            print("warning: auditwheel failed, so this wheel needs the system's libzip", file=sys.stderr)
        Path(wheel_directory).mkdir(parents=True, exist_ok=True)
        move(wheel, Path(wheel_directory, wheel.name))
        return wheel.name
