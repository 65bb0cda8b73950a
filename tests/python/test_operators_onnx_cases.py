"""The onnx package's own node cases, for each operator that docs/operators.md lists."""

import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from operator_cases import Case, assert_cases_pass

from tools.operator_table import PAGE, current_page, standard_operators

# Random numbers, text and sequences have tests of their own.
OPERATORS = [
    name
    for name in standard_operators()
    if not name.startswith(("Random", "Bernoulli", "Multinomial", "String", "Regex"))
    and "Sequence" not in name.replace("ReverseSequence", "")
]
WITHOUT_CASES = {"GlobalLpPool", "MaxRoiPool", "Optional"}

# Those of ours that an .npy file can hold.
DTYPES = {np.dtype(code) for code in "?bBhHiIlLefd"}

LEFT_OUT = {
    # They depend on numpy's random numbers.
    *(f"test_training_dropout{suffix}" for suffix in ("", "_mask", "_default", "_default_mask")),
    # It counts the overhang of ceil_mode as padding, which ONNX Runtime does not.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}


def operators_in(graph):
    found = set()
    for node in graph.node:
        found.add(node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}")
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                found |= operators_in(attribute.g)
    return found


def as_arrays(values):
    """None if one of them is a sequence, an optional or of another element type."""
    arrays = [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]
    if all(isinstance(a, np.ndarray | np.generic) and a.dtype in DTYPES for a in arrays):
        return [np.asarray(array) for array in arrays]
    return None


@pytest.fixture(scope="module")
def cases_by_operator():
    """A function's cases, expanded into operators of ours, are under "expanded"."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases()
    cases = defaultdict(list)
    for test in collected:
        graph = test.model.graph
        inputs, expected = map(as_arrays, test.data_sets[0])
        tensors = all(port.type.HasField("tensor_type") for port in [*graph.input, *graph.output])
        supported = operators_in(graph) <= set(OPERATORS) and test.name not in LEFT_OUT
        if inputs is None or expected is None or not tensors or not supported:
            continue
        opset = max(entry.version for entry in test.model.opset_import if entry.domain in ("", "ai.onnx"))
        key = "expanded" if "_expanded" in test.name else graph.node[-1].op_type
        # ONNX's definition of And, Or and others is older than the oldest opset that we read.
        case = Case(test.name, graph, max(opset, 7), inputs, expected, test.rtol, max(test.atol, 1e-6))
        cases[key].append(case)
    return cases


@pytest.mark.parametrize("operator", [*sorted(set(OPERATORS) - WITHOUT_CASES), "expanded"])
def test_node_cases(tensorsan, cases_by_operator, operator):
    assert_cases_pass(tensorsan, cases_by_operator[operator])


def test_the_table_is_current():
    assert PAGE.read_text() == current_page(), "run python -m tools.operator_table"
