"""A short way to write small ONNX models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from tools.outputs import Array, Tensors

Operand = str | float | Array


class Sketch:
    """A node's result has the node's name. A number or an array as an operand becomes a weight."""

    def __init__(self, seed: int = 0, opset: int = 18) -> None:
        self.feeds: Tensors = {}
        self._random = np.random.default_rng(seed)
        self._opset = opset
        self._nodes: list[NodeProto] = []
        self._weights: list[TensorProto] = []

    def normal(self, *shape: int, scale: float = 1) -> Array:
        return (self._random.standard_normal(shape) * scale).astype(np.float32)

    def input(self, name: str, sample: Array) -> str:
        self.feeds[name] = sample
        return name

    def weight(self, name: str, value: float | Array) -> str:
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        self._weights.append(numpy_helper.from_array(array, name))
        return name

    def op(self, op_type: str, name: str, *operands: Operand, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.weight(f"{name}.{i}", x) for i, x in enumerate(operands)]
        self._nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def dense(self, name: str, x: str, width: int = 32, gain: float = 1) -> str:
        return self.op("MatMul", name, x, self.normal(width, width, scale=gain / width**0.5))

    def graph(self, inputs: Sequence[ValueInfoProto], outputs: Sequence[str]) -> GraphProto:
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self._nodes, "sketch", inputs, results, self._weights)

    def model(self, *outputs: str) -> ModelProto:
        """Its inputs have the shapes of the feeds, but for an open first axis."""
        inputs = [
            port(name, x.dtype, [f"{name}_rows", *x.shape[1:]] if x.ndim > 1 else x.shape)
            for name, x in self.feeds.items()
        ]
        opsets = [helper.make_opsetid("", self._opset)]
        model = helper.make_model(self.graph(inputs, outputs), opset_imports=opsets, ir_version=8)
        model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
        del model.graph.value_info[:]
        return model


def port(name: str, dtype: Any, shape: Sequence[int | str]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
