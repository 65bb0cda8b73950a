"""The functions at the top of onnxruntime."""

from .. import _core
from ._options import CPU

# Applications compare this with the release that they need. It is the one that our tests compare us with.
API_VERSION = "1.32.0"


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return API_VERSION


def get_build_info() -> str:
    return f"tensorsan {_core.version}, standing in for onnxruntime {API_VERSION}"


def disable_telemetry_events() -> None:
    """tensorsan has no telemetry."""


def enable_telemetry_events() -> None:
    """tensorsan has no telemetry."""


def set_default_logger_severity(severity: int, /) -> None:
    """Ignored: tensorsan logs only findings, through the logger "tensorsan"."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Ignored: tensorsan logs only findings, through the logger "tensorsan"."""


def set_seed(seed: int, /) -> None:
    """Ignored: random operators give the same numbers in every process."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """Ignored: there are no GPU libraries to load."""
