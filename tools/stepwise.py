"""An evaluator that shares nothing with tensorsan: ONNX Runtime computes one node at a time in float32, and
NumPy rounds in between: to a chosen type, and to each 16-bit type that the model declares. Given a whole
fp16 graph, ONNX Runtime would skip that rounding on a CPU."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from tools.outputs import Array, Tensors
from tools.peers import onnxruntime_session

_TYPES = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16}

Substitute = Callable[..., Array]  # Computes a node's only result from its operands.
Visitor = Callable[[NodeProto, list[Array], list[Array]], None]  # Takes its operands and results.


@dataclass(frozen=True)
class Rounding:
    """To `type`, kept in float32. If not `bounded`, only the mantissa is rounded, so nothing overflows."""

    type: str
    bounded: bool = True

    def __call__(self, x: Array, *, clamp: bool = False) -> Array:
        if x.dtype != np.float32:
            return x
        info = ml_dtypes.finfo(_TYPES[self.type])  # type: ignore[no-untyped-call]
        with np.errstate(all="ignore"):
            if not self.bounded:
                scaled = x * np.float32(2 ** (23 - info.nmant) + 1)  # Veltkamp's splitting.
                rounded = scaled - (scaled - x)
                return np.where(np.isfinite(rounded), rounded, x)
            if clamp:
                x = np.where(np.isinf(x), x, np.clip(x, -float(info.max), float(info.max)))
            return np.asarray(x.astype(_TYPES[self.type]).astype(np.float32))


@dataclass
class Trace:
    outputs: Tensors = field(default_factory=dict)
    # The nodes whose results have a NaN or an infinity, in order, and how many.
    non_finite: dict[str, int] = field(default_factory=dict)
    refused: str | None = None  # The node at which the run ended, having no defined result.

    def first_worse_than(self, other: "Trace") -> str | None:
        """The first node that has more non-finite elements here than there."""
        return next((n for n, count in self.non_finite.items() if count > other.non_finite.get(n, 0)), None)


class _RefusalError(Exception):
    pass


def name_of(node: NodeProto) -> str:
    return str(node.name or node.output[0])


def graphs_of(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph and all that are nested in it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_of(attribute.g)


def _divides_integers_by_zero(node: NodeProto, operands: list[Array]) -> bool:
    return node.op_type in ("Div", "Mod") and operands[1].dtype.kind in "iu" and not operands[1].all()


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype in _TYPES.values()


def _result_type(node: NodeProto, operands: list[Array]) -> np.dtype[Any] | None:
    """That of the node's float result, if it has one."""
    for attribute in node.attribute:
        if attribute.name in ("to", "dtype"):
            return np.dtype(helper.tensor_dtype_to_np_dtype(attribute.i))
    if node.op_type == "CastLike":
        return operands[1].dtype
    return next((x.dtype for x in operands if _is_narrow(x.dtype) or x.dtype == np.float32), None)


class Evaluator:
    """Runs models whose external data lies in `folder`, and keeps that data between runs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sessions: dict[tuple[object, ...], Any] = {}
        self._external: dict[tuple[bytes, Rounding | None], Array] = {}

    def weight(self, tensor: TensorProto, rounding: Rounding | None = None) -> Array:
        """As a converter would store it: a value beyond the range is clamped."""
        key = (tensor.SerializeToString(), rounding) if tensor.external_data else None
        if key and key in self._external:
            return self._external[key]
        copy = TensorProto()  # Reading external data changes the message.
        copy.CopyFrom(tensor)
        values = numpy_helper.to_array(copy, str(self._folder))
        values = rounding(values, clamp=True) if rounding else values
        if key:
            self._external[key] = values
        return values

    def run(
        self,
        model: ModelProto,
        feeds: Tensors,
        rounding: Rounding | None = None,
        *,
        substitutes: Mapping[str, Substitute] | None = None,
        visit: Visitor | None = None,
    ) -> Trace:
        trace, main = Trace(), model.graph

        def compute(node: NodeProto, operands: list[Array], values: Tensors) -> list[Array]:
            if node.op_type == "If":
                branch = "then_branch" if operands[0].item() else "else_branch"
                return run_graph(helper.get_node_attr_value(node, branch), dict(values))
            if node.op_type == "Loop":
                return run_loop(node, values)
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                return [self.weight(node.attribute[0].t, rounding)]
            if substitutes and name_of(node) in substitutes:
                return [substitutes[name_of(node)](*operands)]
            results = self._run_as_declared(model, node, operands)
            return [rounding(result) for result in results] if rounding else results

        def run_loop(node: NodeProto, values: Tensors) -> list[Array]:
            body = helper.get_node_attr_value(node, "body")
            trips = values[node.input[0]].item() if node.input[0] else math.inf
            going = values[node.input[1]] if node.input[1] else np.array(True)
            state = [values[name] for name in node.input[2:]]
            rows: list[list[Array]] = []
            while len(rows) < trips and going.item():
                arguments = zip(body.input, [np.array(len(rows)), going, *state], strict=True)
                going, *yielded = run_graph(body, values | {port.name: x for port, x in arguments})
                rows.append(yielded[len(state) :])
                state = yielded[: len(state)]
            return state + [np.stack(column) for column in zip(*rows, strict=True)]

        def run_graph(graph: GraphProto, values: Tensors) -> list[Array]:
            given = feeds if graph is main else {}
            values |= {t.name: self.weight(t, rounding) for t in graph.initializer if t.name not in given}
            for node in graph.node:
                operands = [values[name] for name in node.input if name]
                results = compute(node, operands, values)
                values |= zip(node.output, results, strict=True)
                if count := sum(r.size - np.count_nonzero(np.isfinite(r)) for r in results):
                    trace.non_finite[name_of(node)] = int(count)
                if visit:
                    visit(node, operands, results)
            return [values[output.name] for output in graph.output]

        try:
            outputs = run_graph(main, {n: rounding(x) if rounding else x for n, x in feeds.items()})
            trace.outputs = dict(zip((output.name for output in model.graph.output), outputs, strict=True))
        except _RefusalError as refusal:
            trace.refused = str(refusal)
        return trace

    def _run_as_declared(self, model: ModelProto, node: NodeProto, operands: list[Array]) -> list[Array]:
        if node.op_type == "ConstantOfShape" and node.attribute:
            return [np.full(operands[0], self.weight(node.attribute[0].t).reshape(()))]
        wide = [x.astype(np.float32) if _is_narrow(x.dtype) else x for x in operands]
        dtype = _result_type(node, operands)
        if dtype is None or not _is_narrow(dtype):
            return self._run_node(model, node, wide)
        is_cast = node.op_type in ("Cast", "CastLike")
        results = wide[:1] if is_cast else self._run_node(model, node, wide)
        with np.errstate(over="ignore"):
            return [x.astype(dtype) if is_cast or x.dtype == np.float32 else x for x in results]

    def _run_node(self, model: ModelProto, node: NodeProto, operands: list[Array]) -> list[Array]:
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

        if _divides_integers_by_zero(node, operands):
            raise _RefusalError(name_of(node))
        inputs = [f"in{position}" if name else "" for position, name in enumerate(node.input)]
        feeds = dict(zip(filter(None, inputs), operands, strict=True))
        alone = helper.make_node(node.op_type, inputs, [f"out{i}" for i in range(len(node.output))])
        alone.attribute.extend(node.attribute)
        opsets = [opset for opset in model.opset_import if not opset.domain]
        key = (alone.SerializeToString(), opsets[0].version, *(x.dtype for x in operands))
        if key not in self._sessions:
            typed = [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
                for name, x in feeds.items()
            ]
            graph = helper.make_graph(
                [alone], "node", typed, [onnx.ValueInfoProto(name=n) for n in alone.output]
            )
            single = helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version)
            self._sessions[key] = onnxruntime_session(single.SerializeToString(), quick=True)
        try:
            return list(self._sessions[key].run(None, feeds))
        except (Fail, InvalidArgument, RuntimeException) as error:
            raise _RefusalError(name_of(node)) from error
