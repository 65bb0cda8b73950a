"""Runs many small cases as one model, since starting the program costs more than most cases do."""

from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

# How a case's operands reach the program, and the flags that it runs with.
WAYS = {
    "reference": ["--reference"],
    "tuned, all operands fed": [],
    "tuned, symbolic data and constant parameters": [],
}


@dataclass
class Case:
    name: str
    graph: onnx.GraphProto
    opset: int
    inputs: list
    expected: list = field(default_factory=list)
    rtol: float = 1e-4
    atol: float = 1e-5


def merge(cases, symbolic=False):
    """Gives one model, its feeds, and each case's output names. The cases must share an opset.

    With `symbolic`, only a case's first operand is fed, under named sizes. Each output's shape is an
    output too, which shows what the shape rules made of those.
    """
    nodes, inputs, outputs, weights, feeds, names = [], [], [], [], {}, []
    for serial, case in enumerate(cases):
        graph = compose.add_prefix_graph(case.graph, f"c{serial}_")
        nodes += graph.node
        weights += graph.initializer
        for position, (port, value) in enumerate(zip(graph.input, case.inputs, strict=True)):
            if symbolic and position > 0:
                weights.append(numpy_helper.from_array(value, port.name))
                continue
            shape = [f"c{serial}_size{axis}" for axis in range(value.ndim)] if symbolic else value.shape
            inputs.append(helper.make_tensor_value_info(port.name, port.type.tensor_type.elem_type, shape))
            feeds[port.name] = value
        names.append([port.name for port in graph.output])
        for name in names[-1]:
            outputs.append(helper.make_empty_tensor_value_info(name))
            if symbolic:
                nodes.append(helper.make_node("Shape", [name], [f"{name}_shape"]))
                outputs.append(helper.make_empty_tensor_value_info(f"{name}_shape"))
    graph = helper.make_graph(nodes, "cases", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", cases[0].opset)], ir_version=10)
    return model, feeds, names


def assert_close(actual, expected, case, way):
    context = f"{case.name} ({way})"
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=context)
        return
    # An oracle may round each step to float16, where the reference rounds once.
    floor = 4e-3 if expected.dtype == np.float16 else 0
    np.testing.assert_allclose(
        actual, expected, max(case.rtol, floor), max(case.atol, floor), err_msg=context
    )


def assert_cases_pass(tensorsan, cases):
    assert cases
    for opset in sorted({case.opset for case in cases}):
        batch = [case for case in cases if case.opset == opset]
        for way, flags in WAYS.items():
            symbolic = "symbolic" in way
            model, feeds, names = merge(batch, symbolic)
            outputs = tensorsan.run(model, feeds, *flags)
            for case, own_names in zip(batch, names, strict=True):
                for name, expected in zip(own_names, case.expected, strict=True):
                    assert_close(outputs[name], expected, case, way)
                    if symbolic:
                        assert tuple(outputs[f"{name}_shape"]) == expected.shape, f"{case.name} ({way})"
