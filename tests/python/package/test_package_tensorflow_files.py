"""SavedModels and GraphDefs that the tests write themselves: state, effects, lists and findings."""

import random

import numpy as np
import pytest
from tensorflow_builders import (
    BOOL,
    F32,
    I32,
    Callee,
    Shape,
    constant,
    counter,
    counting_loop,
    debug_info,
    function,
    graph_def,
    node,
    placeholder,
    saved_model,
    variable,
    written,
)

import tensorsan
from tools.peers import onnxruntime_session

pytestmark = pytest.mark.package


def one(model, **feeds):
    (output,) = tensorsan.run(model, feeds).values()
    return output


def errors_of(model, **feeds):
    return [(error.kind, error.node) for error in tensorsan.check(model, feeds).errors]


def test_a_variable_comes_from_the_checkpoint_and_lasts_from_run_to_run(tmp_path):
    session = tensorsan.load(written(tmp_path, counter()))
    assert [port.name for port in session.inputs] == ["x"]
    assert [session.run(np.float32(x))["y"].tolist() for x in (1, 2)] == [[6, 60], [8, 80]]
    assert session.signatures == ("serving_default", "peek")
    assert tensorsan.load(tmp_path / "saved_model.pb", signature="peek").run()["total"] == 5


def test_state_becomes_an_input_and_an_output_of_the_onnx_form(tmp_path):
    tensorsan.convert(written(tmp_path / "model", counter()), tmp_path / "model.onnx", to="onnx")
    session, x = onnxruntime_session(tmp_path / "model.onnx"), np.array(2, F32)
    y, total = session.run(["y", "total.next"], {"x": x})
    assert y.tolist() == [7, 70]
    assert session.run(["y"], {"x": x, "total": total})[0].tolist() == [9, 90]


def slice_attributes(index):
    begin, end, strides, masks = (
        [],
        [],
        [],
        dict.fromkeys(["begin", "end", "ellipsis", "new_axis", "shrink_axis"], 0),
    )
    for i, part in enumerate(index):
        cut = part if isinstance(part, slice) else slice(part if isinstance(part, int) else 0, 0, 1)
        flags = [cut.start is None, cut.stop is None, part is ..., part is None, isinstance(part, int)]
        masks = {name: mask | flag << i for (name, mask), flag in zip(masks.items(), flags, strict=True)}
        begin, end, strides = [*begin, cut.start or 0], [*end, cut.stop or 0], [*strides, cut.step]
    return begin, end, strides, {f"{name}_mask": mask for name, mask in masks.items()}


@pytest.mark.parametrize("are_constant", [True, False])
def test_strided_slices_match_numpy(are_constant):
    dice, x = random.Random(0), np.arange(360, dtype=F32).reshape(3, 4, 5, 6)
    bounds = [None, None, *range(-8, 8)]
    for _ in range(150):
        index = [
            dice.randrange(-3, 3)
            if dice.random() < 0.25
            else slice(dice.choice(bounds), dice.choice(bounds), dice.choice([1, 2, -1, -3]))
            for _ in range(dice.randint(1, 4))
        ]
        for extra in dice.sample([..., None, None], dice.randint(0, 3)):
            index.insert(dice.randint(0, len(index)), extra)
        *lists, masks = slice_attributes(index)
        operands = {name: np.int32(values) for name, values in zip("bes", lists, strict=True)}
        nodes = [
            constant(n, v) if are_constant else placeholder(n, [len(v)], I32) for n, v in operands.items()
        ]
        nodes += [placeholder("x", [None, 4, None, 6]), node("y", "StridedSlice", "x", *"bes", **masks)]
        actual = one(graph_def(nodes), x=x, **({} if are_constant else operands))
        np.testing.assert_array_equal(actual, x[tuple(index)], str(index), strict=True)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_convolution_matches_its_definition(layout):
    rng = np.random.default_rng(0)
    x, w, b = (rng.standard_normal(shape, F32) for shape in [(2, 6, 5, 3), (3, 2, 3, 4), (4,)])
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)]), (3, 2), (1, 2)
    )
    expected = np.einsum("nhwcij,ijcd->nhwd", windows[:, ::2], w) + b
    order = ["NHWC".index(letter) for letter in layout]
    strides = [2 if letter == "H" else 1 for letter in layout]
    nodes = [
        *(placeholder("x", [x.shape[axis] for axis in order]), constant("w", w), constant("b", b)),
        node("conv", "Conv2D", "x", "w", strides=strides, padding="SAME", data_format=layout),
        node("y", "BiasAdd", "conv", "b", data_format=layout),
    ]
    np.testing.assert_allclose(
        one(graph_def(nodes), x=x.transpose(order)), expected.transpose(order), atol=1e-5
    )


def test_a_fault_is_reported_with_the_users_line(tmp_path):
    body = function("body", ["x"], [node("log", "Log", "x")], ["log:y:0"])
    nodes = [placeholder("x", [2]), node("call", "PartitionedCall", "x", f=Callee("body"))]
    files = saved_model(
        nodes, {"serving_default": ({"x": ("x", F32, [2])}, {"y": "call:0"})}, functions=[body]
    )
    frames = [
        ("train.py", 90),
        ("layers.py", 12),
        ("/env/site-packages/tensorflow/python/ops/math_ops.py", 7),
    ]
    files["debug/saved_model_debug_info.pb"] = debug_info({"log@body": frames, "log@": [("other.py", 1)]})
    (error,) = tensorsan.check(written(tmp_path, files), np.float32([1, -1])).errors
    assert (error.kind, error.node, error.op, error.source, error.index) == (
        "nan",
        "log",
        "Log",
        "layers.py:12",
        (1,),
    )


def two_accesses(second, *, ordered):
    """A write, and then `second`."""
    operands = ["v"] if second == "ReadVariableOp" else ["v", "ten"]
    return [
        *(variable("v", []), placeholder("x", []), constant("ten", 10.0)),
        *(node("start", "AssignVariableOp", "v", "ten"), node("init", "NoOp", "^start")),
        node("first", "AssignVariableOp", "v", "x"),
        node("pause", "NoOp", "^first"),
        node("second", second, *operands, *(["^pause"] if ordered else []), dtype=F32),
        node("y", "ReadVariableOp", "v", "^pause", "^second", dtype=F32),
    ]


@pytest.mark.parametrize(
    ("second", "expected"), [("ReadVariableOp", 3), ("AssignVariableOp", 10), ("AssignAddVariableOp", 13)]
)
def test_unordered_accesses_race_and_their_ordered_twins_never_do(second, expected):
    dice, x = random.Random(0), np.float32(3)
    racy, ordered = (two_accesses(second, ordered=flag) for flag in (False, True))
    for _ in range(1000):
        dice.shuffle(racy)
        dice.shuffle(ordered)
        session = tensorsan.load(graph_def(ordered), threads=2)
        assert tensorsan.check(session, x).ok
        assert session.run(x)["y"] == expected
        (race,) = tensorsan.check(graph_def(racy), x).errors
        assert race.kind == "race"
        assert {race.node, race.other["node"]} == {"first", "second"}


def test_a_race_is_found_through_calls_and_two_reads_or_two_variables_are_none():
    bump = function(
        "bump", ["v", "x"], [node("add", "AssignAddVariableOp", "v", "x", dtype=F32)], ["x"], ["add"]
    )
    look = function("look", ["v", "x"], [node("read", "ReadVariableOp", "v", dtype=F32)], ["read:value:0"])

    for first, second, count in [("bump a", "look a", 1), ("look a", "look a", 0), ("bump a", "bump b", 0)]:
        nodes = [variable("a", []), variable("b", []), placeholder("x", []), node("y", "AddV2", "p", "q")]
        nodes += [node("p", *first.split(), "x"), node("q", *second.split(), "x")]
        nodes += [constant("zero", 0.0), *(node(f"set_{v}", "AssignVariableOp", v, "zero") for v in "ab")]
        model = graph_def([*nodes, node("init", "NoOp", "^set_a", "^set_b")], [bump, look])
        assert [kind for kind, _ in errors_of(model, x=np.float32(1))] == ["race"] * count


def test_a_variable_is_uninitialized_until_a_branch_has_written_it():
    write = function(
        "write",
        ["v"],
        [constant("c", [7.0]), node("set", "AssignVariableOp", "v", "c:output:0")],
        [],
        ["set"],
    )
    nodes = [variable("v", [1]), placeholder("go", [], BOOL)]
    nodes += [node("maybe", "If", "go", "v", then_branch=Callee("write"), else_branch=Callee("idle"))]
    model = graph_def(
        [*nodes, node("y", "ReadVariableOp", "v", "^maybe", dtype=F32)],
        [write, function("idle", ["v"], [], [])],
    )
    assert errors_of(model, go=np.False_) == [("uninitialized", "y")]
    assert errors_of(model, go=np.True_) == []
    session = tensorsan.load(model)
    with pytest.raises(tensorsan.FindingError, match="before any write"):
        session.run(np.False_)
    assert [session.run(go)["y"].tolist() for go in (np.True_, np.False_)] == [[7], [7]]


def filled_list(*readers):
    """A list of three items, of which a loop writes the first n."""
    body = [node("row", "Cast", "i", DstT=F32), node("set", "TensorListSetItem", "list", "i", "row:y:0")]
    loop, functions = counting_loop("fill", ["list"], body, ["set:output_handle:0"])
    nodes = [placeholder("n", [], I32), constant("scalar", np.zeros(0), I32), constant("three", 3)]
    nodes += [node("list", "TensorListReserve", "scalar", "three", element_dtype=F32), *loop, *readers]
    return graph_def(nodes, functions)


def test_an_item_that_was_never_written_is_zero_and_a_finding():
    model = filled_list(node("y", "TensorListStack", "fill:2", "scalar"))
    assert [one(model, n=np.int32(n)).tolist() for n in (0, 2, 3)] == [[0, 0, 0], [0, 1, 0], [0, 1, 2]]
    assert errors_of(model, n=np.int32(3)) == []
    assert errors_of(model, n=np.int32(2)) == [("uninitialized", "y")]
    assert [kind for kind, _ in errors_of(model, n=np.int32(4))] == ["out-of-bounds"]
    picking = filled_list(
        placeholder("at", [], I32), node("y", "TensorListGetItem", "fill:2", "at", "scalar")
    )
    found = [errors_of(picking, n=np.int32(2), at=np.int32(at)) for at in (1, 2, 3, -1)]
    assert found == [[], [("uninitialized", "y")], [("out-of-bounds", "y")], [("out-of-bounds", "y")]]


def test_a_stack_is_pushed_in_a_loop_and_an_empty_one_cannot_be_popped():
    body = [node("push", "StackPushV2", "stack", "i")]
    loop, functions = counting_loop("fill", ["stack"], body, ["stack"], effects=["push"])
    nodes = [
        placeholder("n", [], I32),
        constant("most", -1),
        node("stack", "StackV2", "most", elem_type=I32),
        *loop,
    ]
    nodes += [
        node("top", "StackPopV2", "stack", "^fill"),
        node("below", "StackPopV2", "stack", "^top"),
        node("y", "Sub", "below", "top"),
    ]
    model = graph_def(nodes, functions)
    assert one(model, n=np.int32(5)) == -1
    assert [errors_of(model, n=np.int32(n)) for n in (2, 1, 0)] == [
        [],
        [("out-of-bounds", "below")],
        [("out-of-bounds", "top"), ("out-of-bounds", "below")],
    ]


def test_a_tensor_array_is_written_side_by_side_without_a_race():
    nodes = [
        placeholder("x", [2]),
        *(constant(f"c{i}", i) for i in range(3)),
        node("array", "TensorArrayV3", "c2", dtype=F32),
    ]
    nodes += [node("minus", "Neg", "x"), constant("both", [1, 0]), node("flow", "AddV2", "w0", "w1")]
    nodes += [
        node(f"w{i}", "TensorArrayWriteV3", "array", f"c{i}", x, "array:1")
        for i, x in enumerate(["x", "minus"])
    ]
    model = graph_def([*nodes, node("y", "TensorArrayGatherV3", "array", "both", "flow")])
    assert one(model, x=np.float32([1, 2])).tolist() == [[-1, -2], [1, 2]]
    assert errors_of(model, x=np.float32([1, 2])) == []


def test_a_shape_is_ensured_for_free_when_it_is_known_and_checked_when_not():
    def model(sizes):
        return graph_def([placeholder("x", sizes), node("y", "EnsureShape", "x", shape=Shape([None, 3]))])

    assert tensorsan.optimize(model([None, 3])) == tensorsan.optimize(
        graph_def([placeholder("x", [None, 3]), node("y", "Identity", "x")])
    )
    for sizes in ([None, None], None):
        assert tensorsan.load(model(sizes)).outputs[0].shape == (None, 3)
        assert errors_of(model(sizes), x=np.ones((2, 3), F32)) == []
        assert errors_of(model(sizes), x=np.ones((3, 2), F32)) == [("shape", "y")]
    assert errors_of(model(None), x=np.ones((2, 3, 1), F32)) == [("shape", "y")]


def test_a_hint_gives_a_rank_that_the_graph_does_not():
    nodes = [placeholder("x", None), node("r", "Relu", "x", _output_shapes=[Shape([None, 2])])]
    model = graph_def([*nodes, constant("axis", -1), node("y", "ArgMax", "r", "axis")])
    assert one(model, x=np.float32([[1, 2], [4, 3]])).tolist() == [1, 0]


def test_an_assertion_stops_a_run_only_when_it_fails():
    nodes = [placeholder("x", []), constant("zero", 0.0), node("ok", "Greater", "x", "zero")]
    model = graph_def([*nodes, node("assert", "Assert", "ok"), node("y", "Neg", "x", "^assert")])
    assert one(model, x=np.float32(2)) == -2
    assert errors_of(model, x=np.float32(-2)) == [("shape", "assert")]


def test_an_iterator_gives_way_to_inputs():
    nodes = [
        node("data", "TensorSliceDataset"),
        node("iterator", "IteratorV2"),
        node("make", "MakeIterator", "data", "iterator"),
    ]
    nodes += [
        node(
            "next",
            "IteratorGetNext",
            "iterator",
            output_types=[F32, I32],
            output_shapes=[Shape([None, 2]), Shape([])],
        )
    ]
    session = tensorsan.load(graph_def([*nodes, node("y", "Sum", "next", "next:1")]))
    assert [(port.name, port.dtype, port.shape) for port in session.inputs] == [
        ("next", F32, (None, 2)),
        ("next:1", I32, ()),
    ]
    x = np.float32([[1, 2], [3, 4], [5, 6]])
    assert [session.run((x, np.int32(axis)))["y"].tolist() for axis in (0, -1)] == [[9, 12], [3, 7, 11]]
    assert [error.kind for error in tensorsan.check(session, (x, np.int32(2))).errors] == ["shape"]


def test_the_outputs_of_a_graph_can_be_named_and_a_default_need_not_be_given():
    nodes = [constant("two", 2.0), node("k", "PlaceholderWithDefault", "two", dtype=F32, shape=Shape([]))]
    model = graph_def(
        [*nodes, placeholder("x", []), node("middle", "Mul", "x", "k"), node("y", "Neg", "middle")]
    )
    assert [one(model, x=np.float32(3), **more) for more in ({}, {"k": np.float32(5)})] == [-6, -15]
    assert tensorsan.load(model, signature="middle,y:0").run(np.float32(3)) == {"middle": 6, "y:0": -6}


def test_a_variable_starts_as_its_first_assignment_and_a_write_can_be_named():
    nodes = [variable("v", []), constant("one", 1.0), constant("nine", 9.0), placeholder("x", [])]
    nodes += [node("first", "AssignVariableOp", "v", "one"), node("later", "AssignVariableOp", "v", "nine")]
    nodes += [
        node("a", "NoOp", "^first"),
        node("b", "NoOp", "^later"),
        node("y", "ReadVariableOp", "v", dtype=F32),
    ]
    session = tensorsan.load(
        graph_def([*nodes, node("w", "AssignVariableOp", "v", "x", "^y")]), signature="y,^w"
    )
    assert [session.run(np.float32(x))["y"] for x in (5, 6)] == [1, 5]


def test_an_initializer_draws_its_numbers_or_says_what_it_lacks():
    def model(op):
        nodes = [variable("v", [4000]), constant("size", [4000]), node("drawn", op, "size", dtype=F32)]
        nodes += [node("set", "AssignVariableOp", "v", "drawn"), node("init", "NoOp", "^set")]
        return graph_def([*nodes, node("y", "ReadVariableOp", "v", dtype=F32)])

    drawn = one(model("TruncatedNormal"))
    assert np.abs(drawn).max() < 2
    assert drawn.std() == pytest.approx(0.88, abs=0.03)
    with pytest.raises(tensorsan.UnsupportedError, match=r"'v' could not be loaded.*RandomGamma"):
        tensorsan.load(model("RandomGamma"))
