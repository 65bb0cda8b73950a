"""An operator of an old opset means what it meant then."""

import numpy as np
import pytest
from onnx_builders import assert_refused, assert_same, graph, model, node, port, values, weight

from tools.peers import load_onnxruntime

X = values(2, 4, 3, 5)
COLUMN = values(1, 4, 1, 5)
CHANNELS = [values(4, seed=seed) + 4 for seed in range(4)]
ELEMENTS = [values(4, 3, 5, seed=seed) + 4 for seed in range(4)]
EMPTY = np.float32([])
INDICES = np.int64([[[[1, 0, 3, 2, 1]]]])
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def case(op, opset, *operands, results=1, **attributes):
    label = "-".join([op, str(opset), *attributes])
    return pytest.param(op, opset, operands, results, attributes, id=label)


CASES = [
    *(case(op, 11, X, **axis) for op in ("Softmax", "LogSoftmax", "Hardmax") for axis in ({}, {"axis": -2})),
    case("Softmax", 7, X, axis=0),
    case("Softmax", 12, X, axis=3),
    case("Softmax", 11, X[:, :0], axis=2),
    case("Softmax", 13, X, axis=1),
    *(case(f"Reduce{name}", 12, np.abs(X) + 1, axes=[1, -1], keepdims=0) for name in REDUCTIONS),
    case("ReduceMean", 17, X, axes=[2]),
    case("ReduceSum", 7, X),
    case("Squeeze", 11, COLUMN, axes=[-2]),
    case("Squeeze", 7, COLUMN),
    case("Unsqueeze", 12, X, axes=[4, 0]),
    case("Clip", 7, X, min=-1.0, max=0.5),
    case("Clip", 10, X, max=0.5),
    *(
        case("Clip", 9, np.float32([-np.inf, 2, np.inf]), **bound)
        for bound in ({}, {"min": 0.0}, {"max": 3.0})
    ),
    case("Clip", 10, X.astype(np.float16), min=0.25),
    case("Pad", 7, X, pads=[0, 1, 0, 2, 0, 0, 1, -1], value=7.0),
    case("Pad", 10, X, pads=[0, 0, 1, 2, 0, 0, 1, 1], mode="reflect"),
    case("Slice", 9, X, starts=[1, -3], ends=[1000, -1], axes=[1, 3]),
    case("Slice", 7, X, starts=[0, 1], ends=[1, 3]),
    case("Split", 7, X, results=2, axis=1, split=[1, 3]),
    case("Split", 11, X, results=2, axis=1),
    case("Split", 13, X, results=3, axis=2),
    case("Split", 17, X, np.int64([2, 3]), results=2, axis=-1),
    case("TopK", 9, X, results=2, k=2, axis=1),
    case("Upsample", 7, X, scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", 9, X, np.float32([1, 1, 2, 3]), mode="linear"),
    case("Resize", 10, X, np.float32([1, 1, 2.5, 3])),
    case("Resize", 10, X, np.float32([1, 1, 0.7, 0.6])),
    case("Resize", 10, X, np.float32([1, 1, 2.5, 0.6])),
    case("Resize", 10, X, np.float32([1, 1, 2, 0.6]), mode="linear"),
    case("Resize", 11, X, EMPTY, EMPTY, np.int64([2, 4, 7, 3]), mode="linear"),
    *(
        case(
            "Resize",
            11,
            X,
            EMPTY,
            np.float32([1, 1, 2, 0.5]),
            coordinate_transformation_mode="tf_half_pixel_for_nn",
            nearest_mode=rounding,
        )
        for rounding in ("floor", "round_prefer_floor")
    ),
    case("Scatter", 9, X, INDICES, values(1, 1, 1, 5, seed=1), axis=1),
    case("Dropout", 7, X, ratio=0.9),
    case("Dropout", 11, X, ratio=0.9),
    case("BatchNormalization", 7, X, *CHANNELS, spatial=1, momentum=0.5),
    case("BatchNormalization", 8, X, *ELEMENTS, spatial=0),
    case("BatchNormalization", 9, X, *CHANNELS),
    case("Gemm", 7, values(2, 3), values(4, 3), values(4), transB=1),
]


def single_node(op, opset, operands, results=1, **attributes):
    inputs = [f"operand{i}" for i in range(len(operands))]
    outputs = [f"result{i}" for i in range(results)]
    weights = [weight(name, operand) for name, operand in zip(inputs[1:], operands[1:], strict=True)]
    first = port(inputs[0], [f"size{axis}" for axis in range(operands[0].ndim)], operands[0].dtype)
    nodes = [node(op, inputs, outputs, **attributes)]
    return model(nodes, [first], outputs, weights, opset=opset, ir=7), {inputs[0]: operands[0]}


@pytest.mark.parametrize(("op", "opset", "operands", "results", "attributes"), CASES)
def test_an_old_operator_matches_onnxruntime(tensorsan, op, opset, operands, results, attributes):
    proto, feeds = single_node(op, opset, operands, results, **attributes)
    path = tensorsan.save(proto)
    actual = tensorsan.run(path, feeds, "--reference")
    for name, expected in load_onnxruntime(path, feeds)().items():
        np.testing.assert_allclose(actual[name], expected, rtol=1e-5, atol=1e-5, strict=True)


def test_group_normalization_18_scales_each_group(tensorsan):
    scale, bias = np.float32([2, -3]), np.float32([1, 5])
    proto, feeds = single_node("GroupNormalization", 18, [X, scale, bias], num_groups=2)
    groups = X.reshape(2, 2, -1)
    normal = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)
    expected = (normal * scale[:, None] + bias[:, None]).reshape(X.shape)
    np.testing.assert_allclose(tensorsan.run(proto, feeds)["result0"], expected, atol=1e-5)


@pytest.mark.parametrize(("opset", "last_row"), [(9, [0, 0, 0]), (11, [0, 0, 1])])
def test_a_negative_one_hot_index_counts_from_the_end_only_since_opset_11(tensorsan, opset, last_row):
    proto, feeds = single_node("OneHot", opset, [np.int64([1, -1]), np.int64([3]), np.float32([0, 1])])
    assert_same(tensorsan.run(proto, feeds)["result0"], np.float32([[0, 1, 0], last_row]))


@pytest.mark.parametrize(("opset", "dtype"), [(7, np.float32), (10, np.bool_)])
def test_the_dropout_mask_has_the_type_of_its_opset(tensorsan, opset, dtype):
    proto, feeds = single_node("Dropout", opset, [X], results=2)
    assert_same(tensorsan.run(proto, feeds)["result1"], np.ones(X.shape, dtype))


def test_an_upgrade_needs_no_known_rank_or_type(tensorsan):
    def branch(*axes):
        return graph([node("Unsqueeze", ["x"], ["wider"], axes=axes)], outputs=["wider"])

    nodes = [
        node("If", ["c"], ["either"], then_branch=branch(0), else_branch=branch(0, 1)),
        node("Neg", ["either"], ["unknown"]),
        node("Clip", ["unknown"], ["clipped"], min=-1.0),
        node("Softmax", ["clipped"], ["y"]),
    ]
    proto = model(nodes, [port("x", [2, 3]), port("c", [], np.bool_)], opset=9)
    x = values(2, 3)
    powers = np.exp(np.maximum(-x, -1))[None]
    actual = tensorsan.run(proto, {"x": x, "c": np.array(True)})["y"]
    np.testing.assert_allclose(actual, powers / powers.sum(), rtol=1e-5)


@pytest.mark.parametrize(
    ("op", "opset", "operands", "results", "attributes", "phrase"),
    [
        ("Slice", 9, [X], 1, {"starts": [0]}, "'ends'"),
        ("Clip", 9, [X, np.float32(0)], 1, {}, "at most 1 in opset 9"),
        ("ReduceMean", 18, [X], 1, {"axes": [1]}, "'axes'"),
        ("BatchNormalization", 9, [X, *CHANNELS], 5, {}, "training"),
        ("Relu", 6, [X], 1, {}, "opset 6"),
        ("Relu", 400, [X], 1, {}, "opset 400"),
    ],
)
def test_a_node_that_its_opset_does_not_allow_is_refused(
    tensorsan, op, opset, operands, results, attributes, phrase
):
    proto, _ = single_node(op, opset, operands, results, **attributes)
    assert_refused(tensorsan.raw("inspect", tensorsan.save(proto)), phrase)
