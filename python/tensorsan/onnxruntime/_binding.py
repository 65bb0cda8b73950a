"""IOBinding: inputs and outputs that stay attached to a session from run to run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._types import Array
from ._value import OrtValue, array_at, require_cpu

if TYPE_CHECKING:
    from ._session import InferenceSession


class IOBinding:
    def __init__(self, session: InferenceSession) -> None:
        self._input_names = {
            arg.name for arg in session.get_inputs() + session.get_overridable_initializers()
        }
        self._inputs: dict[str, Array] = {}
        self._targets: dict[str, OrtValue | None] = {}  # None where each run allocates.
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._input_names:
            raise RuntimeError(f"the model has no input {name!r}")
        self._inputs[name] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._targets[name] = None
            self._results.pop(name, None)
            return
        if element_type is None or shape is None:
            raise ValueError("an output in the caller's memory needs `element_type` and `shape`")
        require_cpu(device_type)
        self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = self._results[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        if len(self._results) != len(self._targets):
            raise RuntimeError("an output has no value yet: call run_with_iobinding first")
        return [self._results[name] for name in self._targets]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """The CPU has nothing to wait for."""

    def _deliver(self, outputs: Sequence[Array]) -> None:
        """A run has ended before this writes, so a target may be the memory of an input."""
        pairs = list(zip(self._targets.items(), outputs, strict=True))
        for (name, target), output in pairs:
            room = output if target is None else target.numpy()
            if (room.dtype, room.shape) != (output.dtype, output.shape):
                raise RuntimeError(
                    f"Error in execution: output {name!r} is {output.dtype}{list(output.shape)}, "
                    f"but is bound to {room.dtype}{list(room.shape)}"
                )
        for (name, target), output in pairs:
            if target is None:
                self._results[name] = OrtValue(output)
            else:
                np.copyto(target.numpy(), output)
