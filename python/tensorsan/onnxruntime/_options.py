"""SessionOptions, RunOptions and providers. docs/onnxruntime.md says which options have an effect."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn, TypeAlias

from .. import _core
from . import _errors

CPU = "CPUExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")
    return entries[key]


def _refuse(method: str, remedy: str) -> NoReturn:
    """For the options that would change a model's results if we ignored them."""
    raise _errors.status(
        _errors.NotImplemented, f"SessionOptions.{method} is not supported\n  help: {remedy}"
    )


@dataclass(slots=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""

    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Ignored: each run is planned for its real sizes."""

    def add_initializer(self, *_: object) -> None:
        _refuse("add_initializer", "store the weight in the model, or make it an input")

    def add_external_initializers(self, *_: object) -> None:
        _refuse("add_external_initializers", "save the weights as external data beside the model")

    def register_custom_ops_library(self, *_: object) -> None:
        _refuse("register_custom_ops_library", "export the model with standard operators")


@dataclass(slots=True, eq=False)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _stop: _core.StopFlag = field(default_factory=_core.StopFlag, init=False, repr=False)

    @property
    def terminate(self) -> bool:
        """Setting it, from any thread, ends the runs that were given these options."""
        return self._stop.raised

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.raised = bool(value)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)


def check_providers(providers: Providers | None, options: Sequence[Mapping[Any, Any]] | None) -> None:
    """Warns the caller's caller of each provider that we lack."""
    wanted = [providers] if isinstance(providers, str) else list(providers or ())
    if wanted and options and len(options) != len(wanted):
        raise ValueError("'providers' and 'provider_options' must have the same length")
    for provider in wanted:
        name = provider[0] if isinstance(provider, tuple | list) and len(provider) == 2 else provider
        if not isinstance(name, str):
            raise ValueError(f"a provider is a name, or a pair of a name and a dict, not {provider!r}")
        if name != CPU:
            warnings.warn(f"tensorsan has no provider {name!r}, so the model runs on {CPU!r}", stacklevel=3)
