"""Models that we read and write again must pass onnx.checker, and mean the same to ONNX Runtime."""

import subprocess
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator
from onnx_builders import assert_same, graph, model, node, port, values, weight
from test_operators_onnx_cases import LEFT_OUT, OPERATORS, as_arrays, operators_in

from tools import paths
from tools.outputs import mismatches, read_npz
from tools.peers import load_onnxruntime
from tools.zoo.catalog import MODELS

onnxruntime.set_default_logger_severity(4)


def rewrite(sources, folder, largest_file=2**31 - 2**20):
    """Returns the paths of the copies. A source is a ModelProto or a path."""
    arguments, copies = [], []
    for serial, source in enumerate(sources):
        if isinstance(source, onnx.ModelProto):
            onnx.save(source, folder / f"{serial}.onnx")
            source = folder / f"{serial}.onnx"
        copies.append(folder / f"{serial}-copy.onnx")
        arguments += [source, copies[-1]]
    subprocess.run([paths.program().with_name("rewrite_onnx"), str(largest_file), *arguments], check=True)
    return copies


def peer_outputs(path, feeds):
    """None if ONNX Runtime refuses the model."""
    try:
        return list(load_onnxruntime(path, feeds)().values())
    except Exception:
        return None


def agree(actual, expected):
    tolerance = 1e-2 if expected.dtype == np.float16 else 1e-3
    return (actual.dtype, actual.shape) == (expected.dtype, expected.shape) and np.allclose(
        actual, expected, tolerance, tolerance / 10, equal_nan=True
    )


def test_node_cases(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases()
    cases = []
    for test in collected:
        inputs, expected = map(as_arrays, test.data_sets[0])
        main = test.model.graph
        tensors = all(port.type.HasField("tensor_type") for port in [*main.input, *main.output])
        known = operators_in(main) <= set(OPERATORS) and test.name not in LEFT_OUT
        if inputs is None or expected is None or not tensors or not known or "_expanded" in test.name:
            continue
        if test.model.opset_import[0].version >= 7:
            cases.append((test, dict(zip((port.name for port in main.input), inputs, strict=True)), expected))

    failures, on_peer = [], 0
    for (test, feeds, expected), copy in zip(
        cases, rewrite([c[0].model for c in cases], tmp_path), strict=True
    ):
        try:
            onnx.checker.check_model(copy, full_check=True)
        except Exception as error:
            failures.append(f"{test.name}: {error}")
            continue
        outputs = peer_outputs(copy, feeds)
        if outputs is not None and all(map(agree, outputs, expected)):
            on_peer += 1
            continue
        # ONNX Runtime lacks some types and the newest opsets, and gets a few originals wrong.
        original = peer_outputs(test.model.SerializeToString(), feeds)
        if original is not None and all(map(agree, original, expected)):
            failures.append(f"{test.name}: ONNX Runtime gets only the original right")
        with np.errstate(all="ignore"):
            if not all(map(agree, ReferenceEvaluator(str(copy)).run(None, feeds), expected)):
                failures.append(f"{test.name}: wrong outputs")
    assert not failures, "\n".join(failures)
    assert on_peer > 0.85 * len(cases) > 700


@pytest.mark.zoo
@pytest.mark.parametrize("name", [name for name, entry in MODELS.items() if not entry.heavy])
def test_zoo(tmp_path, name):
    source, feeds = MODELS[name].fetch(), read_npz(MODELS[name].inputs("small"))
    (copy,) = rewrite([source], tmp_path)
    onnx.checker.check_model(copy, full_check=True)
    assert mismatches(load_onnxruntime(copy, feeds)(), load_onnxruntime(source, feeds)()) == []


@pytest.mark.parametrize(
    ("made", "dtype", "opset"),
    [
        (node("Relu", ["x"], ["y"]), np.float32, 13),
        (node("Relu", ["x"], ["y"]), np.int32, 14),
        (node("Bernoulli", ["x"], ["y"]), np.float32, 15),
        (node("ReduceMean", ["x"], ["y"]), np.float32, 13),
        (node("ReduceMean", ["x", "axes"], ["y"]), np.float32, 18),
        (node("Gelu", ["x"], ["y"]), np.float32, 20),
    ],
)
def test_lowest_opset(tmp_path, made, dtype, opset):
    source = model([made], [port("x", [2, 3], dtype)], weights=[weight("axes", [1])], opset=22)
    (copy,) = rewrite([source], tmp_path)
    assert [entry.version for entry in onnx.load(copy).opset_import] == [opset]


def test_awkward_names_and_outputs(tmp_path):
    """Branches reuse names and yield outer values; outputs are an input, a weight, and one value twice."""
    branch = graph([node("Neg", ["x"], ["t"], name="same")], outputs=["t", "t"])
    other = graph([node("Abs", ["x"], ["t"], name="same")], outputs=["t", "x"])
    nodes = [
        node("If", ["flag"], ["a", "b"], name="same", then_branch=branch, else_branch=other),
        node("Unsqueeze", ["a"], ["axes"], axes=[0]),
    ]
    inputs = [port("x", [3]), port("flag", [], bool)]
    source = model(nodes, inputs, ["axes", "b", "x", "w"], [weight("w", values(2))], opset=11)
    (copy,) = rewrite([source], tmp_path)
    onnx.checker.check_model(copy, full_check=True)
    x = values(3)
    for flag, a, b in [(True, -x, -x), (False, abs(x), x)]:
        outputs = load_onnxruntime(copy, {"x": x, "flag": np.array(flag)})()
        assert list(outputs) == ["axes", "b", "x", "w"]
        for actual, expected in zip(outputs.values(), [a[None], b, x, values(2)], strict=True):
            assert_same(actual, expected)


def test_origins_survive(tensorsan, tmp_path):
    """An old Softmax becomes several nodes, which all keep the one origin."""
    softmax = node(
        "Softmax", ["x"], ["y"], name="/head/attend/Softmax", doc_string="net.py(42): forward", axis=1
    )
    source = model([softmax], [port("x", [1, 2, 2])], opset=11)
    (copy,) = rewrite([source], tmp_path)
    (error,) = tensorsan.check(copy, {"x": np.full((1, 2, 2), -np.inf, np.float32)}).errors
    found = [error[key] for key in ("node", "op", "source", "module")]
    assert found == ["/head/attend/Softmax", "Softmax", "net.py:42", "head.attend"]


def test_external_data(tensorsan, tmp_path):
    first, second, x = values(40, 30), values(30, 50, seed=1), values(2, 40, seed=2)
    nodes = [
        node("Constant", [], ["second"], value=numpy_helper.from_array(second)),
        node("MatMul", ["x", "first"], ["h"]),
        node("MatMul", ["h", "second"], ["y"]),
    ]
    (copy,) = rewrite([model(nodes, [port("x", [2, 40])], weights=[weight("first", first)])], tmp_path, 2000)
    assert copy.stat().st_size < 2000
    onnx.checker.check_model(copy, full_check=True)
    assert_same(load_onnxruntime(copy, {"x": x})()["y"], x @ first @ second)
    assert_same(tensorsan.run(copy, {"x": x})["y"], x @ first @ second)
