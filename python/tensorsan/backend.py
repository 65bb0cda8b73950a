"""The standard `onnx.backend` interface. Unlike the rest of the package, this needs `onnx`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ._errors import InvalidError, UnsupportedError
from ._session import Session, load

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_OLDEST_OPSET = 7


class BackendRep(base.BackendRep):
    """A compiled model, from `prepare`."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._names = [port.name for port in session.outputs]
        self._outputs = base.namedtupledict("Outputs", self._names)

    def run(self, inputs: Any, **_options: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or one array. An output is found by position or name."""
        results = self.session.run(tuple(inputs) if isinstance(inputs, list) else inputs)
        return self._outputs(*(results[name] for name in self._names))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device, **options)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> BackendRep:
        """Takes the options of `tensorsan.load`, and ignores the tolerances of ONNX's test runner."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"there is no device {device!r}", "choose 'CPU'")
        own = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
        return BackendRep(load(model, **own))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,  # The outputs' types are inferred.
        **options: Any,
    ) -> tuple[Any, ...]:
        """Takes a dict, or a value for each input that is not omitted, and the option `opset_version`."""
        names = [name for name in node.input if name]
        given = [inputs.get(name) for name in names] if isinstance(inputs, Mapping) else list(inputs)
        if len(given) != len(names) or any(value is None for value in given):
            raise InvalidError(
                f"the node needs the inputs {names}", "give a dict by name, or a list in that order"
            )
        arrays = {name: np.asarray(value) for name, value in zip(names, given, strict=True)}
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = options.pop("opset_version", None) or _newest_version(node)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)])
        return cls.prepare(model, device, **options).run(arrays)


def _newest_version(node: onnx.NodeProto) -> int:
    known = onnx.defs.has(node.op_type, node.domain)
    version = onnx.defs.get_schema(node.op_type, node.domain).since_version if known else 1
    return version if node.domain else max(version, _OLDEST_OPSET)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
