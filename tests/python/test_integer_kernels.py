"""Quantised layers on the integer kernels, against ONNX Runtime without its optimiser."""

import json

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from onnx_builders import assert_same, model, node, port, weight

SEEDS = range(6)


class Net:
    """A quantised graph under construction. Methods return the name of their result."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.feeds = [], [], {}
        self.codes = self.pick(np.uint8, np.uint8, np.int8)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def integers(self, dtype, *shape):
        return self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)

    def noise(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def feed(self, value):
        self.feeds[name := f"x{len(self.feeds)}"] = value
        return name

    def constant(self, value):
        self.weights.append(weight(name := f"w{len(self.weights)}", value))
        return name

    def add(self, operator, *inputs, **attributes):
        self.nodes.append(node(operator, inputs, [name := f"v{len(self.nodes)}"], **attributes))
        return name

    def coding(self, scale=0.05, zero=131):
        zero = self.codes(zero + np.iinfo(self.codes).min)
        return self.constant(np.float32(scale)), self.constant(zero)

    def rounded(self, value, *coding):
        coding = coding or self.coding()
        return self.add("DequantizeLinear", self.add("QuantizeLinear", value, *coding), *coding)

    def filters(self, shape, axis=0):
        """Dequantised weights: signed or not, with one scale or one for each channel."""
        dtype = self.pick(np.int8, np.int8, np.uint8)
        count = self.pick((), (shape[axis],), (shape[axis],))
        scale = self.random.uniform(0.5, 1, count) / 74 / np.sqrt(np.prod(shape) / shape[axis])
        zero = self.random.integers(120, 135, count) if dtype == np.uint8 else np.zeros(count)
        parts = self.integers(dtype, *shape), np.float32(scale), np.asarray(zero, dtype)
        return self.add("DequantizeLinear", *map(self.constant, parts), axis=axis)

    def conv(self, value, shape, **attributes):
        return self.add("Conv", value, self.filters(shape), self.constant(self.noise(shape[0])), **attributes)

    def finish(self):
        ports = [port(name, value.shape, value.dtype) for name, value in self.feeds.items()]
        return model(self.nodes, ports, list(self.nodes[-1].output), self.weights, opset=21)


def expected_of(net):
    # Without VNNI, ONNX Runtime's MatMulInteger saturates on large weights.
    if any(each.op_type == "MatMulInteger" for each in net.nodes):
        return ReferenceEvaluator(net.finish()).run(None, net.feeds)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(net.finish().SerializeToString(), options).run(None, net.feeds)


def outputs_of(tensorsan, net, *flags):
    return list(tensorsan.run(net.finish(), net.feeds, *flags).values())


def kernels_of(tensorsan, net, tmp_path):
    flags = [*tensorsan.input_flags(net.feeds), "--runs", 1, "--trace", tmp_path / "trace.json"]
    assert tensorsan.raw("bench", tensorsan.save(net.finish()), *flags).returncode == 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    return [event["name"] for event in events if event["ph"] == "X"]


def random_window(net):
    rank = net.pick(1, 2, 2, 2)
    group, inputs, outputs = net.pick(
        (1, 3, 40), (1, 16, 70), (1, 132, 17), (2, 8, 20), (3, 5, 4), (24, 1, 1), (83, 1, 1)
    )
    kernel = [net.pick(1, 1, 2, 3, 5) for _ in range(rank)]
    attributes = {
        "group": group,
        "strides": [net.pick(1, 1, 2) for _ in range(rank)],
        "dilations": [net.pick(1, 1, 2) for _ in range(rank)],
        "pads": [int(net.random.integers(size)) for size in kernel * 2],
    }
    image = (net.pick(1, 2), group * inputs, *net.random.integers(9, 15, rank))
    return image, (group * outputs, inputs, *kernel), attributes


def one_conv(net):
    image, shape, attributes = random_window(net)
    result = net.conv(net.rounded(net.feed(net.noise(*image))), shape, **attributes)
    return net.rounded(net.add("Relu", result), *net.coding(0.03, 0)) if net.pick(0, 1) else result


def residual_block(net):
    coding = net.coding(0.03, 0)
    first = net.conv(net.rounded(net.feed(net.noise(1, 3, 21, 18))), (72, 3, 3, 3), pads=[1] * 4)
    pooled = net.add(
        "MaxPool", net.rounded(first, *coding), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    )
    trunk = net.rounded(pooled, *coding)
    branch = net.rounded(net.conv(trunk, (72, 72, 1, 1)))
    return net.rounded(net.add("Relu", net.add("Add", branch, trunk)))


def gated_join(net):
    x = net.rounded(net.feed(net.noise(1, 20, 6, 7)))
    gate = net.rounded(net.add("Sigmoid", net.feed(net.noise(1, 20, 1, 1))), *net.coding(1 / 255, 0))
    left = net.rounded(net.add("HardSwish", net.rounded(net.conv(x, (12, 20, 1, 1)))), *net.coding(0.04))
    return net.rounded(net.add("Concat", left, net.rounded(net.add("Mul", x, gate)), axis=1))


def dense_layers(net):
    rows = net.pick(1, 5, 27)
    x = net.rounded(net.feed(net.noise(2, rows, 38)))
    wide = net.add("Add", net.add("MatMul", x, net.filters((38, 150), 1)), net.constant(net.noise(150)))
    flat = net.rounded(net.add("Flatten", net.rounded(net.add("Gelu", wide)), axis=2))
    result = net.add("Gemm", flat, net.filters((9, 150)), net.constant(net.noise(9)), transB=1)
    return net.add("Add", result, net.feed(net.noise(2 * rows, 9)))


def dynamic_layer(net):
    net.nodes.append(node("DynamicQuantizeLinear", [net.feed(net.noise(7, 50))], ["codes", "scale", "zero"]))
    sums = net.add("MatMulInteger", "codes", net.constant(net.integers(np.int8, 50, 33)), "zero")
    scales = net.constant(np.abs(net.noise(*net.pick((), (33,)))) / 500)
    scaled = net.add("Mul", net.add("Cast", sums, to=TensorProto.FLOAT), net.add("Mul", "scale", scales))
    return net.add("Add", net.constant(net.noise(33)), scaled)


def embedding(net):
    return net.add(
        "Gather", net.filters((90, 40), net.pick(0, 1)), net.feed(net.random.integers(90, size=(2, 5)))
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "build", [one_conv, residual_block, gated_join, dense_layers, dynamic_layer, embedding]
)
def test_quantised_layers_match_onnxruntime(tensorsan, build, seed, tmp_path):
    net = Net(seed)
    build(net)
    [actual], [expected] = outputs_of(tensorsan, net, "--threads", 1 + seed % 3), expected_of(net)
    # A tie may fall the other way, which moves a few results by a code.
    differences = np.abs(actual - expected)
    assert differences.max() <= 0.051
    assert np.mean(differences > 1e-4) <= 0.02
    if seed < 3:
        kernels = kernels_of(tensorsan, net, tmp_path)
        assert not any(name.startswith(("reference", "conv", "matmul", "max-pool")) for name in kernels)
        assert build is embedding or any(name.startswith("int8") for name in kernels)


@pytest.mark.parametrize("seed", range(24))
def test_integer_sums_are_exact(tensorsan, seed):
    net = Net(seed)
    dtype = net.pick(np.int8, np.uint8)
    if seed % 3:
        image, shape, attributes = random_window(net)
        operator, zeros = "ConvInteger", ()
    else:
        depth, columns = net.pick((1, 1), (67, 130), (3100, 200), (16, 1100))
        image, shape, attributes = (net.pick(1, 3), net.pick(1, 13), depth), (depth, columns), {}
        operator, zeros = "MatMulInteger", net.pick((), (columns,))
    x, w = net.feed(net.integers(net.codes, *image)), net.constant(net.integers(dtype, *shape))
    x_zero, w_zero = net.feed(net.integers(net.codes)), net.constant(net.integers(dtype, *zeros))
    net.add(operator, x, w, x_zero, w_zero, **attributes)
    [expected] = outputs_of(tensorsan, net, "--reference")
    assert_same(outputs_of(tensorsan, net, "--self-check")[0], expected)


@pytest.mark.parametrize("scale", [0.1, 2 / 255, 3.0])
@pytest.mark.parametrize("seed", [0, 4])
def test_ties_round_as_the_quotient_does(tensorsan, scale, seed):
    net = Net(seed)
    x = (np.arange(-300, 301) / 2 * scale).astype(np.float32)
    net.add("QuantizeLinear", net.feed(x), *net.coding(scale))
    limits = np.iinfo(net.codes)
    expected = np.clip(np.rint(x / np.float32(scale)) + 131 + limits.min, limits.min, limits.max)
    assert_same(outputs_of(tensorsan, net)[0], expected.astype(net.codes))


@pytest.mark.parametrize("scale", [1e-3, 50.0], ids=["clips", "collapses"])
@pytest.mark.parametrize("has_residual", [False, True])
def test_the_screen_sees_a_bad_scale_inside_a_fused_kernel(tensorsan, scale, has_residual):
    net = Net(0)
    x = net.rounded(net.feed(net.noise(1, 16, 8, 8)))
    result = net.rounded(net.conv(x, (16, 16, 1, 1)), *net.coding(scale))
    culprit = net.nodes[-2].output[0]
    if has_residual:
        net.rounded(net.add("Add", result, x))
    [error] = tensorsan.check(net.finish(), net.feeds).errors
    assert (error["kind"], error["node"]) == ("saturation", culprit)


@pytest.mark.parametrize("build", [one_conv, dense_layers, dynamic_layer])
def test_a_nan_that_codes_swallow_is_reported(tensorsan, build):
    net = Net(1)
    build(net)
    net.feeds["x0"].flat[:] = np.abs(net.feeds["x0"]).flat
    net.feeds["x0"].flat[::7] = -1
    for user in net.nodes:
        user.input[:] = ["root" if name == "x0" else name for name in user.input]
    net.nodes.insert(0, node("Sqrt", ["x0"], ["root"]))
    error = tensorsan.check(net.finish(), net.feeds).errors[0]
    assert (error["kind"], error["node"]) == ("nan", "root")


@pytest.mark.parametrize("zero", [130, 131])
def test_an_exact_tie_after_a_product_rounds_to_even_whatever_the_zero_point(tensorsan, zero):
    net = Net(0)
    x = net.rounded(net.feed(np.arange(-20, 20, dtype=np.float32).reshape(-1, 1)), *net.coding(1))
    ones = net.add("DequantizeLinear", net.constant(np.ones((1, 16), np.int8)), net.constant(np.float32(1)))
    net.rounded(net.add("MatMul", x, ones), *net.coding(2, zero))
    assert_same(outputs_of(tensorsan, net)[0], np.repeat(np.rint(net.feeds["x0"] / 2) * 2, 16, axis=1))
