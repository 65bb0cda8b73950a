"""Layers with constant weights, at sizes where the tuned kernels take them, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx_builders import model, node, port, weight

RANDOM = np.random.default_rng(4)


def noise(*shape, scale=1.0):
    return (RANDOM.standard_normal(shape) * scale).astype(np.float32)


def conv(source, result, shape, operator="Conv", **attributes):
    """The node and its weights."""
    channels = shape[0] if operator == "Conv" else shape[1]
    weights = [
        weight(f"{result}.w", noise(*shape, scale=np.prod(shape[1:]) ** -0.5)),
        weight(f"{result}.b", noise(channels)),
    ]
    return node(operator, [source, f"{result}.w", f"{result}.b"], [result], **attributes), weights


def one_conv(image, shape, operator="Conv", **attributes):
    layer, weights = conv("x", "y", shape, operator, **attributes)
    return [layer], weights, {"x": noise(*image)}


def inverted_residual():
    widen, first = conv("x", "a", (64, 16, 1, 1))
    slide, second = conv("b", "c", (64, 1, 3, 3), group=64, pads=[1] * 4)
    narrow, third = conv("d", "e", (16, 64, 1, 1))
    nodes = [widen, node("HardSwish", ["a"], ["b"]), slide, node("Relu", ["c"], ["d"]), narrow]
    return [*nodes, node("Add", ["e", "x"], ["y"])], first + second + third, {"x": noise(1, 16, 90, 70)}


def recurrent(operator, gates, **attributes):
    weights = [
        weight("w", noise(2, gates * 20, 9, scale=0.3)),
        weight("r", noise(2, gates * 20, 20, scale=0.3)),
        weight("b", noise(2, gates * 40)),
    ]
    outputs = ["y", "h", "c"] if operator == "LSTM" else ["y", "h"]
    inputs = ["x", "w", "r", "b", "lengths", "start"]
    layer = node(operator, inputs, outputs, direction="bidirectional", hidden_size=20, **attributes)
    feeds = {"x": noise(6, 3, 9), "lengths": np.array([6, 2, 5], np.int32), "start": noise(2, 3, 20)}
    return [layer], weights, feeds


def resize(image, scales, **attributes):
    layer = node("Resize", ["x", "", "scales"], ["y"], **attributes)
    return [layer], [weight("scales", np.float32(scales))], {"x": noise(*image)}


def build(nodes, weights, feeds):
    ports = [port(name, value.shape, value.dtype) for name, value in feeds.items()]
    return model(nodes, ports, [port(name) for name in nodes[-1].output], weights)


CASES = [
    ("conv-toom-cook", one_conv((1, 32, 700), (48, 32, 7), dilations=[3], pads=[9, 9])),
    ("conv-toom-cook", one_conv((2, 32, 30, 17), (32, 32, 5, 1), pads=[2, 0, 2, 0])),
    ("conv-winograd4", one_conv((1, 32, 48, 47), (32, 32, 3, 3), dilations=[2, 3], pads=[2, 3, 2, 3])),
    ("conv-direct", one_conv((2, 32, 30, 17), (32, 32, 5, 1), pads=[2, 1, 2, 1])),
    ("conv-narrow", one_conv((1, 32, 300), (1, 32, 7), pads=[3, 3])),
    ("conv-depthwise", one_conv((1, 40, 14, 14), (40, 1, 7, 7), group=40, pads=[3] * 4)),
    ("conv-small-groups", one_conv((1, 32, 15, 15), (32, 4, 3, 3), group=8, strides=[2, 2], pads=[1] * 4)),
    ("conv-transposed", one_conv((1, 64, 90), (64, 32, 8), "ConvTranspose", strides=[4], pads=[2, 2])),
    ("conv-transposed", one_conv((1, 24, 9, 40), (24, 1, 2, 2), "ConvTranspose", strides=[2, 2])),
    ("conv-chain", inverted_residual()),
    ("lstm", recurrent("LSTM", 4)),
    ("reference", recurrent("LSTM", 4, clip=0.5)),
    ("gru", recurrent("GRU", 3)),
    ("gru", recurrent("GRU", 3, linear_before_reset=1)),
    ("rnn", recurrent("RNN", 1)),
    ("resize", resize((1, 3, 9, 11), [1, 1, 2, 3], mode="linear")),
    ("resize", resize((1, 3, 12, 12), [1, 1, 0.5, 1.5], mode="cubic")),
    ("resize", resize((2, 3, 10), [1, 1, 1.5], mode="nearest")),
]


@pytest.mark.parametrize(("kernel", "case"), CASES, ids=[kernel for kernel, _ in CASES])
def test_a_layer_takes_its_kernel_and_matches(tensorsan, kernel, case):
    nodes, weights, feeds = case
    proto = build(nodes, weights, feeds)
    outputs = list(nodes[-1].output)
    expected = onnxruntime.InferenceSession(proto.SerializeToString()).run(outputs, feeds)

    actual = tensorsan.run(proto, feeds, "--threads", 2)
    for name, value in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(actual[name], value, atol=5e-5, rtol=5e-5, strict=True)
    assert tensorsan.check(proto, feeds, "--self-check").findings == []
    flags = [*tensorsan.input_flags(feeds), "--runs", 1, "--profile"]
    assert kernel in tensorsan.raw("bench", tensorsan.save(proto), *flags).stdout.split()


def test_a_sequence_length_out_of_bounds_is_found(tensorsan):
    nodes, weights, feeds = recurrent("GRU", 3)
    feeds["lengths"][1] = 7
    (error,) = tensorsan.check(build(nodes, weights, feeds), feeds).errors
    assert error["kind"] == "out-of-bounds"


def test_a_fault_inside_a_chain_is_found(tensorsan):
    nodes, weights, feeds = inverted_residual()
    weights[2] = weight("c.w", np.full((64, 1, 3, 3), -3e38, np.float32))  # The Relu hides most of it.
    nodes[2].name = "depthwise"
    report = tensorsan.check(build(nodes, weights, feeds), feeds)
    assert report.findings
    assert "depthwise" in report.text
