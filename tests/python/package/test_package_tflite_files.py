"""TFLite files that the tests write themselves, against NumPy."""

import numpy as np
import pytest
from tflite_builders import (
    RELU6,
    VALID,
    Subgraph,
    accumulator,
    dense_layer,
    doubling_loop,
    lite_model,
    lstm,
    lstm_weights,
    sparse_weights,
)

import tensorsan

pytestmark = pytest.mark.package


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def codes(*shape):
    return np.random.default_rng(shape).integers(-127, 128, shape, np.int8)


def windows(x, size):
    return np.lib.stride_tricks.sliding_window_view(x, size, (1, 2))


def test_a_dense_layer_takes_any_batch():
    w, b, x = normal(5, 7), normal(5), normal(3, 7) * 3
    np.testing.assert_allclose(
        tensorsan.run(dense_layer(w, b), x)["y"], np.clip(x @ w.T + b, 0, 6), atol=1e-5
    )


def test_a_dense_layer_in_int8_rounds_once():
    w, x, b, scales = (
        codes(8, 32),
        codes(4, 32),
        np.arange(8, dtype=np.int32) * 50,
        np.linspace(0.002, 0.004, 8),
    )
    model = dense_layer(w, b, codings=[(0.02, 5, 0), (scales, [0] * 8, 0), (0.03, -128, 0)])
    real = np.clip(((x - 5.0) @ w.T + b) * 0.02 * scales, 0, 6)
    actual = tensorsan.run(model, x)["y"]
    assert actual.dtype == np.int8
    assert np.abs(actual - (real / 0.03 - 128)).max() < 0.501
    assert len(np.unique(actual)) > 8


@pytest.mark.parametrize("storage", ["float32", "float16", "int8"])
def test_convolutions_read_their_filters_in_any_storage(storage):
    g, x, bias = Subgraph(), normal(1, 7, 6, 3), normal(4)

    def stored(name, shape, axis):
        if storage == "int8":
            scales = np.linspace(0.005, 0.01, shape[axis], dtype=np.float32)
            real = codes(*shape) * np.expand_dims(scales, [i for i in range(4) if i != axis])
            return g.weight(name, codes(*shape), coding=(scales, [0] * len(scales), axis)), real
        values = normal(*shape).astype(storage)
        tensor = g.weight(name, values)
        return (
            tensor if storage == "float32" else g.add("DEQUANTIZE", [tensor], g.tensor("wide", shape))
        ), values

    (first, w1), (second, w2) = stored("w1", (4, 3, 2, 3), 0), stored("w2", (1, 2, 2, 8), 3)
    ones = {0: VALID, 1: np.int32(1), 2: np.int32(1)}
    operands = [g.input("x", x.shape), first, g.weight("b", bias)]
    middle = g.add(
        "CONV_2D", operands, g.tensor("m", [1, 3, 5, 4]), options=ones | {2: np.int32(2), 3: RELU6}
    )
    g.outputs = [g.add("DEPTHWISE_CONV_2D", [middle, second, -1], g.tensor("y", [1, 2, 4, 8]), options=ones)]
    expected = np.clip(np.einsum("nhwcij,dijc->nhwd", windows(x, (3, 2))[:, ::2], w1) + bias, 0, 6)
    expected = np.einsum("nhwcij,ijc->nhwc", windows(expected.repeat(2, 3), (2, 2)), w2[0])
    np.testing.assert_allclose(tensorsan.run(lite_model(g), x)["y"], expected, atol=1e-4)


def test_codes_are_padded_with_their_zero_point():
    g, coding = Subgraph(), (0.5, 7, 0)
    operands = [g.input("x", [2], "uint8", coding=coding), g.weight("pads", np.int32([[1, 2]]))]
    g.outputs = [g.add("PAD", operands, g.tensor("y", [5], "uint8", coding=coding))]
    assert tensorsan.run(lite_model(g), np.uint8([1, 200]))["y"].tolist() == [7, 1, 200, 7, 7]


def test_sparse_weights_are_filled_in():
    assert tensorsan.run(sparse_weights(), np.zeros((2, 4), np.float32))["y"].tolist() == [
        [0, 0, 1, 2],
        [3, 4, 0, 0],
    ]


def test_signatures_choose_a_subgraph_and_name_its_ports():
    assert tensorsan.load(doubling_loop(), signature="grow").run({"seed": np.float32([3])}) == {"tree": [192]}
    assert tensorsan.load(doubling_loop(), signature="twice").run({"one": np.float32([3])}) == {"two": [6]}
    with pytest.raises(tensorsan.InvalidError, match="several signatures") as refusal:
        tensorsan.load(doubling_loop())
    assert "'grow', 'twice'" in refusal.value.help


def test_a_variable_is_set_once_and_then_kept():
    session, x = tensorsan.load(accumulator()), np.float32([10, 20])
    assert [session.run(x)["y"].tolist() for _ in range(2)] == [[11, 22], [21, 42]]
    (error,) = tensorsan.check(accumulator(initialized=False), x).errors
    assert (error.kind, error.op) == ("uninitialized", "READ_VARIABLE")


@pytest.mark.parametrize("extras", ["", "peepholes", "projection", "norms", "coupled"])
def test_an_lstm_follows_its_equations_and_keeps_its_state(extras):
    w, clip = lstm_weights(extras), 0.6
    (cells, width), outputs = w[2].shape, w[6].shape[1]

    def gate(number, x, h, c):
        total = (
            w[1 + number] @ x + w[5 + number] @ h + (0 if number == 2 else w.get(9 + min(number, 2), 0) * c)
        )
        if extras == "norms":
            total = (total - total.mean()) / total.std() * w[20 + number]
        return np.tanh(total + w[12 + number]) if number == 2 else 1 / (1 + np.exp(-total - w[12 + number]))

    session, h, c = tensorsan.load(lstm(w, steps=5, clip=clip)), np.zeros(outputs), np.zeros(cells)
    for sequence in normal(2, 5, width):
        expected = []
        for x in sequence:
            forget = gate(1, x, h, c)
            c = np.clip(
                forget * c + (gate(0, x, h, c) if 1 in w else 1 - forget) * gate(2, x, h, c), -clip, clip
            )
            h = gate(3, x, h, c) * np.tanh(c)
            h = w[16] @ h + w[17] if 16 in w else h
            expected.append(h)
        np.testing.assert_allclose(session.run(sequence[None])["y"][0], expected, atol=1e-4)


def test_faults_are_named_by_tensor_and_operator():
    g = Subgraph()
    rows = g.add(
        "GATHER",
        [g.weight("table", np.float32([1, -1])), g.input("ids", [1], "int32")],
        g.tensor("rows", [1]),
    )
    g.outputs = [g.add("LOG", [rows], g.tensor("model/head/Log;model/head/Other", [1]))]
    found = [tensorsan.check(lite_model(g), np.int32([i])).errors for i in (0, 1, 2, -1)]
    assert [[(error.kind, error.node, error.op) for error in errors] for errors in found] == [
        [],
        [("nan", "model/head/Log", "LOG")],
        [("out-of-bounds", "rows", "GATHER")],
        [("out-of-bounds", "rows", "GATHER")],
    ]


def test_a_start_that_tflite_would_clamp_is_reported():
    g = Subgraph()
    operands = [
        g.weight("cache", np.zeros((3, 2), np.float32)),
        g.input("new", [1, 2]),
        g.input("at", [2], "int32"),
    ]
    g.outputs = [g.add("DYNAMIC_UPDATE_SLICE", operands, g.tensor("y", [3, 2]))]
    session, new = tensorsan.load(lite_model(g)), np.float32([[1, 2]])
    for row, kinds in [(2, []), (3, ["out-of-bounds"])]:
        assert session.run((new, np.int32([row, 0])))["y"].tolist() == [[0, 0], [0, 0], [1, 2]]
        assert [error.kind for error in tensorsan.check(session, (new, np.int32([row, 0]))).errors] == kinds
