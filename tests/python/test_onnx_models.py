"""Valid models that are stored or structured in unusual ways."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper
from onnx_builders import (
    assert_refused,
    assert_same,
    call,
    function,
    graph,
    model,
    node,
    port,
    referring,
    values,
    weight,
)

X = values(2, 3)
INPUT = port("x", [2, 3])
CONDITION = port("c", [], np.bool_)
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


def extremes(dtype):
    if dtype == "bool":
        return np.array([True, False, True])
    if dtype in INTEGERS:
        return np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    return np.array([-0.0, -np.nan, -np.inf, np.finfo(dtype).smallest_subnormal, -1.5], dtype)


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
def test_weights_keep_their_bits(tensorsan, raw):
    arrays = {dtype: extremes(dtype) for dtype in [*INTEGERS, "bool", "float16", "float32", "float64"]}
    weights = [
        helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array, raw=raw)
        for name, array in arrays.items()
    ]
    outputs = tensorsan.run(model([], [], list(arrays), weights))
    for name, array in arrays.items():
        assert (outputs[name].dtype, outputs[name].tobytes()) == (array.dtype, array.tobytes())


def test_any_nonzero_byte_is_true(tensorsan):
    flags = TensorProto(name="w", data_type=TensorProto.BOOL, dims=[3], raw_data=bytes([0, 2, 255]))
    outputs = tensorsan.run(model([node("Not", ["w"], ["y"])], weights=[flags]))
    assert_same(outputs["y"], np.array([True, False, False]))


def sparse(name, indices):
    return helper.make_sparse_tensor(weight(name, np.float32([5, 7])), weight("", np.int64(indices)), [2, 3])


def test_every_form_of_constant(tensorsan):
    dense = np.float32([[0, 5, 0], [0, 0, 7]])
    forms = {
        "value": (weight("", X), X),
        "value_float": (1.5, np.float32(1.5)),
        "value_floats": ([1.5, -2.0], np.float32([1.5, -2])),
        "value_int": (-3, np.int64(-3)),
        "value_ints": ([2**40, 0], np.int64([2**40, 0])),
        "sparse_value": (sparse("", [1, 5]), dense),
    }
    nodes = [node("Constant", [], [name], **{name: value}) for name, (value, _) in forms.items()]
    proto = model(nodes, [], [*forms, "initializer"])
    proto.graph.sparse_initializer.append(sparse("initializer", [[0, 1], [1, 2]]))
    outputs = tensorsan.run(proto)
    for name, (_, expected) in forms.items():
        assert_same(outputs[name], expected)
    assert_same(outputs["initializer"], dense)


def test_an_initializer_is_the_default_of_its_input(tensorsan):
    proto = model([node("Add", ["x", "b"], ["y"])], [port("b", ["n"]), INPUT], weights=[weight("b", X[0])])
    assert_same(tensorsan.run(proto, {"x": X})["y"], X + X[0])
    assert_same(tensorsan.run(proto, {"x": X, "b": np.float32([9])})["y"], X + 9)


def test_before_ir_version_4_weights_are_listed_as_inputs(tensorsan):
    branch = graph([node("Add", ["x", "w"], ["t"])], [port("w")], ["t"], [weight("w", X)])
    nodes = [node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)]
    proto = model(nodes, [CONDITION, INPUT], weights=[weight("c", True)], opset=8, ir=3)
    assert_same(tensorsan.run(proto, {"x": X})["y"], 2 * X)
    result = tensorsan.raw("run", tensorsan.save(proto), *tensorsan.input_flags({"x": X, "c": True}))
    assert_refused(result, "no input 'c'")


def test_outputs_may_be_inputs_and_repeat(tensorsan):
    outputs = tensorsan.run(model([node("Neg", ["x"], ["y"])], [INPUT], ["x", "y", "y"]), {"x": X})
    assert_same(outputs["x"], X)
    assert_same(outputs["y"], -X)


def test_the_default_domain_has_two_spellings(tensorsan):
    proto = model([node("Neg", ["x"], ["y"], domain="ai.onnx")], [INPUT])
    proto.opset_import[0].domain = "ai.onnx"
    assert_same(tensorsan.run(proto, {"x": X})["y"], -X)


def test_a_long_chain_may_be_listed_backwards(tensorsan):
    length = 20_001
    nodes = [node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(length))]
    proto = model(nodes, [port("v0", [2, 3])], [f"v{length}"])
    assert_same(tensorsan.run(proto, {"v0": X}, "--reference")[f"v{length}"], -X)


@pytest.mark.parametrize("condition", [True, False])
def test_subgraphs_read_outer_values_that_are_defined_later(tensorsan, condition):
    inner = node(
        "If",
        ["c"],
        ["t"],
        then_branch=graph([node("Sub", ["late", "w"], ["t1"])], [], ["t1"], [weight("w", np.float32(2))]),
        else_branch=graph([], outputs=["x"]),
    )
    outer = node("If", ["c"], ["y"], then_branch=graph([inner], [], ["t"]), else_branch=graph([], [], ["w"]))
    nodes = [outer, node("Neg", ["x"], ["late"])]
    proto = model(nodes, [INPUT, CONDITION], weights=[weight("w", X * 3)])
    outputs = tensorsan.run(proto, {"x": X, "c": np.array(condition)})
    assert_same(outputs["y"], -X - 2 if condition else X * 3)


def counting_loop(inputs, outputs):
    """Adds the outer x to its state, which shadows the name y, on each trip."""
    arguments = [port("i", [], np.int64), port("go", [], np.bool_), port("y")]
    body = graph([node("Add", ["y", "x"], ["next"])], arguments, ["go", "next", "next"])
    return node("Loop", inputs, outputs, body=body)


def test_a_loop_captures_and_may_omit_its_condition(tensorsan):
    proto = model([counting_loop(["n", "", "x"], ["y", "rows"])], [INPUT], ["y", "rows"], [weight("n", 3)])
    outputs = tensorsan.run(proto, {"x": X})
    assert_same(outputs["y"], 4 * X)
    assert_same(outputs["rows"], np.stack([2 * X, 3 * X, 4 * X]))


def test_attributes_pass_through_functions_or_take_defaults(tensorsan):
    leak = referring(node("LeakyRelu", ["x"], ["y"]), "alpha", "slope", AttributeProto.FLOAT)
    functions = [
        function("Bare", [leak], attributes=["slope"]),
        function("Halve", [leak], attribute_protos=[helper.make_attribute("slope", 0.5)]),
        function("Pass", [referring(call("Halve"), "slope", "k", AttributeProto.FLOAT)], attributes=["k"]),
    ]
    calls = {"a": ("Pass", {"k": 3.0}, 3), "b": ("Pass", {}, 0.5), "c": ("Bare", {}, 0.01)}
    nodes = [call(name, ["x"], [output], **given) for output, (name, given, _) in calls.items()]
    outputs = tensorsan.run(model(nodes, [INPUT], list(calls), functions=functions), {"x": X})
    for output, (_, _, slope) in calls.items():
        np.testing.assert_allclose(outputs[output], np.where(X < 0, X * slope, X), rtol=1e-6)


def test_a_function_has_its_own_opset_overloads_and_optional_inputs(tensorsan):
    functions = [
        function("F", [node("Clip", ["x"], ["y"], max=1.0)], opset=10),
        function("F", [node("Clip", ["x", "low", "high"], ["y"])], ["x", "low", "high"], overload="new"),
    ]
    nodes = [call("F", ["x"], ["t"]), call("F", ["t", "low"], overload="new")]
    proto = model(nodes, [INPUT], weights=[weight("low", np.float32(-1))], functions=functions)
    assert_same(tensorsan.run(proto, {"x": X})["y"], X.clip(-1, 1))


def test_a_subgraph_given_to_a_function_reads_the_callers_names(tensorsan):
    choice = node("If", ["c"], ["y"], else_branch=graph([], outputs=["x"]))
    choose = function("Choose", [referring(choice, "then_branch", "g", AttributeProto.GRAPH)], ["c", "x"])
    given = graph([node("Add", ["x", "x"], ["twice"])], outputs=["twice"])
    nodes = [node("Neg", ["x"], ["minus"]), call("Choose", ["c", "minus"], g=given)]
    proto = model(nodes, [INPUT, CONDITION], functions=[choose])
    assert_same(tensorsan.run(proto, {"x": X, "c": np.array(True)})["y"], 2 * X)
    assert_same(tensorsan.run(proto, {"x": X, "c": np.array(False)})["y"], -X)


def test_a_finding_in_a_function_names_its_node_and_the_line_of_the_call(tensorsan):
    caller = call("Root", doc_string="/home/me/net.py(7): forward\n")
    proto = model([caller], [INPUT], functions=[function("Root", [node("Sqrt", ["x"], ["y"], "root")])])
    [error] = tensorsan.check(proto, {"x": X}).errors
    assert (error["node"], error["op"], error["source"]) == ("root", "Sqrt", "/home/me/net.py:7")


def save_with_external_data(path, location):
    """The one-byte weight leaves the next one misaligned."""
    weights = [weight("byte", np.int8([1])), weight("w", X)]
    proto = model([node("Add", ["x", "w"], ["y"])], [INPUT], weights=weights)
    (path.parent / location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, path, save_as_external_data=True, location=location, size_threshold=0)


@pytest.mark.parametrize("location", ["model.onnx.data", "weights/all.bin"])
def test_external_data_is_found_beside_the_model_or_its_target(tensorsan, tmp_path, location):
    path = tmp_path / "export/model.onnx"
    save_with_external_data(path, location)
    (tmp_path / "link.onnx").symlink_to(path)
    assert_same(tensorsan.run(path, {"x": X})["y"], 2 * X)
    assert_same(tensorsan.run(tmp_path / "link.onnx", {"x": X})["y"], 2 * X)


@pytest.mark.parametrize("store", ["models--me--net/blobs", "blobs/ab"])
def test_the_links_of_the_hugging_face_cache_are_followed(tensorsan, tmp_path, store):
    snapshot = tmp_path / "models--me--net/snapshots/0123/onnx"
    save_with_external_data(snapshot / "model.onnx", "model.onnx_data")
    for name, blob in (("model.onnx", "models--me--net/blobs/1"), ("model.onnx_data", f"{store}/2")):
        (tmp_path / blob).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).rename(tmp_path / blob)
        (snapshot / name).symlink_to(f"../../../../{blob}")
    path = snapshot / "model.onnx"
    assert_same(tensorsan.run(path, {"x": X})["y"], 2 * X)
