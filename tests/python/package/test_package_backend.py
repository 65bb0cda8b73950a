"""tensorsan.backend, and all of the onnx package's node tests through it."""

import numpy as np
import pytest
from onnx_builders import assert_same, model, node, port, values

import tensorsan as ts
from tensorsan import backend
from tools import node_suite

pytestmark = pytest.mark.package


def test_only_the_listed_node_tests_fail():
    patterns, used, surprises = node_suite.expected_failures(), set(), []
    for case in node_suite.load_cases():
        error = node_suite.failure_of(case, node_suite.on_tensorsan)
        listed = [(reason, names) for reason, names in patterns if names.fullmatch(case.name)]
        used.update(listed)
        if error is None and listed:
            surprises.append(f"{case.name} passes, but is listed")
        elif error is not None and not listed:
            surprises.append(f"{case.name} fails: {error}")
        elif listed and listed[0][0].startswith("Refused") != isinstance(error, ts.UnsupportedError):
            surprises.append(f"{case.name} fails for another reason than the listed one: {error!r}")
    surprises += [f"{names.pattern} matches no test" for _, names in set(patterns) - used]
    assert not surprises, "\n".join(surprises)


def test_inputs_and_outputs_by_position_or_name():
    nodes = [node("Sub", ["a", "b"], ["less"]), node("Neg", ["a"], ["not/a name"])]
    source = model(nodes, [port("a", [3]), port("b", [3])], ["less", "not/a name"])
    a, b = values(2, 3)
    prepared = backend.prepare(source, "CPU:0", threads=1)
    for outputs in prepared.run([a, b]), prepared.run({"b": b, "a": a}), backend.run_model(source, (a, b)):
        assert_same(outputs[0], a - b)
        assert_same(outputs["not/a name"], -a)
    with pytest.raises(ts.InvalidError, match="needs the inputs"):
        prepared.run([a])


def test_run_node():
    x = values(2, 3)
    assert_same(
        backend.run_node(node("Clip", ["x", "", "top"], ["y"]), [x, np.float32(0)])[0], x.clip(None, 0)
    )
    assert_same(
        backend.run_node(node("Clip", ["x"], ["y"], min=0.0), {"x": x}, opset_version=7)["y"], x.clip(0)
    )
    assert_same(backend.run_node(node("Not", ["x"], ["y"]), [x > 0])[0], x <= 0)
    with pytest.raises(ts.InvalidError, match="needs the inputs"):
        backend.run_node(node("Add", ["x", "z"], ["y"]), {"x": x})


def test_what_is_not_supported():
    plain, foreign = (model([node(name, ["x"], ["y"])], [port("x", [1])]) for name in ("Relu", "Unheard"))
    assert backend.is_compatible(plain)
    assert not backend.is_compatible(foreign)
    assert not backend.is_compatible(plain, "CUDA")
    with pytest.raises(ts.UnsupportedError, match="CUDA"):
        backend.prepare(plain, "CUDA")


def test_new_text_is_right_in_every_run_and_outlives_the_session():
    nodes = [
        node("Constant", [], ["word"], value_strings=["ab"]),
        node("StringConcat", ["word", "word"], ["twice"]),
        node("Concat", ["twice", "word"], ["both"], axis=0),
        node("StringConcat", ["both", "x"], ["y"]),
    ]
    prepared = backend.prepare(model(nodes, [port("x", [1], object)], opset=20))
    outputs = [prepared.run([np.array([str(i)], object)])[0] for i in range(20)]
    del prepared
    assert [y.tolist() for y in outputs] == [[f"abab{i}", f"ab{i}"] for i in range(20)]
