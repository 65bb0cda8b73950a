"""InferenceSession."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import _core
from .._commands import optimize
from .._errors import Error, FindingError, InvalidError
from .._session import Session, open_model
from .._types import Output
from .._watch import runner
from . import _errors
from ._binding import IOBinding
from ._options import CPU, Providers, RunOptions, SessionOptions, check_providers
from ._value import OrtValue, type_string

_DATA_FOLDER_KEY = "session.model_external_initializers_file_folder_path"
_NO_VERSION = 2**63 - 1
_FAULTS_THAT_STOP = ("out-of-bounds", "div-zero", "shape")


@dataclass(frozen=True, eq=False)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(eq=False)
class ModelMetadata:
    producer_name: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _spelled_sizes(source: str | bytes) -> dict[str, dict[int, str]]:
    """We read a size that is called "?" as unnamed, but applications test whether it is a str."""
    if isinstance(source, str) and not Path(source).is_file():
        return {}
    try:
        return _core.spelled_sizes(os.fsencode(source), isinstance(source, str))
    except Error:  # The model loaded, so it is in another format than ONNX.
        return {}


def _node_arg(
    row: _core.PortRow, spelled: Mapping[str, Mapping[int, str]], options: SessionOptions
) -> NodeArg:
    name, element, shape, _, kind, optional, key = row
    names = spelled.get(name, {})
    sizes = [(names.get(axis) or None) if size is None else size for axis, size in enumerate(shape or ())]
    fixed = [options._sizes.get(size, size) if isinstance(size, str) else size for size in sizes]
    tensor = type_string(element)
    entries = f"map({type_string(key).removeprefix('tensor(').removesuffix(')')},{tensor})"
    held = {"tensor": tensor, "sequence": f"seq({tensor})", "map": entries, "maps": f"seq({entries})"}[kind]
    return NodeArg(name, f"optional({held})" if optional else held, fixed if kind == "tensor" else [])


class InferenceSession:
    """Loads a model from a path or from bytes. Many threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        check_providers(providers, provider_options)
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._sess_options = options = sess_options or SessionOptions()
        if options.enable_profiling:
            warnings.warn("tensorsan writes no profile here: use `tensorsan bench --profile`", stacklevel=2)
        try:
            model = open_model(
                source,
                threads=max(options.intra_op_num_threads, 0),
                exact_types=True,
                data_folder=options._entries.get(_DATA_FOLDER_KEY, ""),
            )
        except (Error, OSError) as error:
            raise _errors.of_load(error, source) from None
        if options.optimized_model_filepath:
            try:
                optimize(Session(model, False, None), options.optimized_model_filepath)
            except Error as error:
                raise _errors.status(_errors.Fail, error) from None
        self._core = model
        self._runner = runner(model)
        inputs, spelled = model.inputs(), _spelled_sizes(source)
        self._inputs_meta = [_node_arg(row, spelled, options) for row in inputs if not row[3]]
        self._overridable_initializers = [_node_arg(row, spelled, options) for row in inputs if row[3]]
        self._outputs_meta = [_node_arg(row, spelled, options) for row in model.outputs()]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Output]:
        """Returns the named outputs, or all."""
        try:
            return self._runner(
                output_names,
                input_feed if type(input_feed) is dict else dict(input_feed),
                None if run_options is None else run_options._stop,
                False,
            )
        except FindingError as error:
            if all(finding.kind not in _FAULTS_THAT_STOP for finding in error.report.errors):
                raise
            raise _errors.of_run(error) from None
        except Error as error:
            if isinstance(error, InvalidError):
                self._require_inputs(input_feed)
            raise _errors.of_run(error) from None

    def _require_inputs(self, input_feed: Mapping[str, Any]) -> None:
        required = [arg.name for arg in self._inputs_meta if not arg.type.startswith("optional")]
        if missing := [name for name in required if name not in input_feed]:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(input_feed)})."
            ) from None

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Output], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, error)`. After a success, the error is empty."""
        self._require_inputs(input_feed)
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, failure = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, failure = [], str(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=work, name="tensorsan run_async").start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: value.numpy() for name, value in input_dict_ort_values.items()}
        return [OrtValue(output) for output in self.run(output_names, feed, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._targets:
            raise RuntimeError("Error in execution: no output is bound")
        try:
            outputs = self.run(list(iobinding._targets), iobinding._inputs, run_options)
        except (ValueError, _errors.Fail, _errors.InvalidArgument, _errors.NotImplemented) as error:
            raise RuntimeError(f"Error in execution: {error}") from None
        iobinding._deliver(outputs)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        metadata = ModelMetadata(**self._core.notes())
        metadata.version = metadata.version or _NO_VERSION
        return metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[Any, Any]] | None = None
    ) -> None:
        check_providers(providers, provider_options)

    def disable_fallback(self) -> None:
        """There is one provider, so nothing ever falls back."""

    def enable_fallback(self) -> None:
        """There is one provider, so nothing ever falls back."""

    def end_profiling(self) -> str:
        """As onnxruntime's does when there is no profile, this returns an empty name."""
        return ""
