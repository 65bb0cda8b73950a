"""`check` and `diff` on quantised models, as ONNX Runtime's quantisers write them."""

import types

import numpy as np
import onnx
import pytest
from onnx_builders import model, node, port, weight
from onnxruntime.capi._pybind_state import quantize_matmul_4bits
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static
from test_diff import Diff
from test_quantized_operators import Nodes, by_onnxruntime

f32 = np.float32
FORMS = ["qdq", "operators", "dynamic", "int4"]


def sample(seed):
    return {"x": f32(np.random.default_rng(seed).normal(size=(4, 3, 12, 12)))}


def network(fragile=None):
    """A `fragile` layer has a huge weight in each column, which meets a zero and only sets the scale."""
    random = np.random.default_rng(0)
    shapes = {"c1": (8, 3, 3, 3), "c2": (8, 8, 3, 3), "m1": (288, 32), "m2": (32, 32), "m3": (32, 32)}
    weights = {
        name: random.normal(size=shape) / np.sqrt(np.prod(shape[1:]) if len(shape) == 4 else shape[0])
        for name, shape in shapes.items()
    }
    weights["m1"][:, 0] = weights["m2"][:, 0] = 0
    if fragile:
        weights[fragile][0, 1:] = 12
    nodes = [
        node("Conv", ["x", "c1", "bias"], ["a"], name="c1", pads=[1] * 4),
        node("Relu", ["a"], ["b"], name="relu"),
        node("MaxPool", ["b"], ["c"], name="pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["c", "c2"], ["d"], name="c2", pads=[1] * 4),
        node("Add", ["c", "d"], ["e"], name="residual"),
        node("Reshape", ["e", "flat"], ["f"], name="flatten"),
        node("MatMul", ["f", "m1"], ["g"], name="m1"),
        node("MatMul", ["g", "m2"], ["h"], name="m2"),
        node("MatMul", ["h", "m3"], ["y"], name="m3"),
    ]
    constants = [weight(name, f32(value)) for name, value in weights.items()]
    constants += [weight("bias", f32(random.normal(size=8) / 4)), weight("flat", [4, 288])]
    return model(nodes, [port("x", [4, 3, 12, 12])], [port("y", [4, 32])], constants)


def with_four_bits(made):
    """By the routine under MatMulNBitsQuantizer, which itself needs one more package."""
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in made.graph.initializer}
    for product in [each for each in made.graph.node if each.op_type == "MatMul"]:
        k, n = stored[product.input[1]].shape
        codes, scales = np.zeros((n, k // 32, 16), np.uint8), np.zeros((n, k // 32), f32)
        points = np.zeros((n, (k // 32 + 1) // 2), np.uint8)
        quantize_matmul_4bits(codes, stored[product.input[1]], scales, points, 32, n, k, False)
        names = [f"{product.name}_{part}" for part in ("codes", "scales", "points")]
        made.graph.initializer.extend(map(weight, names, (codes, scales, points)))
        sizes = {"K": k, "N": n, "block_size": 32, "domain": "com.microsoft"}
        product.CopyFrom(
            node("MatMulNBits", [product.input[0], *names], product.output, "q4" + product.name, **sizes)
        )
    made.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return made


def quantized(source, form):
    target = source.with_suffix(f".{form}.onnx")
    if form == "dynamic":
        quantize_dynamic(source, target, weight_type=QuantType.QUInt8)
    elif form == "int4":
        onnx.save(with_four_bits(onnx.load(source)), target)
    else:
        samples = map(sample, range(100, 164))
        quantize_static(
            source,
            target,
            types.SimpleNamespace(get_next=lambda: next(samples, None)),
            quant_format=QuantFormat.QDQ if form == "qdq" else QuantFormat.QOperator,
            activation_type=QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
        )
    return target


@pytest.mark.parametrize("form", FORMS)
def test_a_healthy_model_runs_and_is_clean(tensorsan, form):
    path = quantized(tensorsan.save(network()), form)
    expected = by_onnxruntime(onnx.load(path), sample(8))["y"]
    assert np.linalg.norm(tensorsan.run(path, sample(8))["y"] - expected) < 0.02 * np.linalg.norm(expected)
    for seed in range(8, 14):
        report = tensorsan.check(path, sample(seed))
        assert report.errors == [], report.text


def test_a_narrow_range_inside_an_operator(tensorsan):
    source = quantized(tensorsan.save(network()), "operators")
    for name, op, scale in [
        ("c2", "QLinearConv", "d_scale"),
        ("residual", "QLinearAdd", "e_scale"),
        ("m2", "QLinearMatMul", "h_scale"),
    ]:
        made = onnx.load(source)
        [narrowed] = [each for each in made.graph.initializer if each.name == scale]
        narrowed.CopyFrom(weight(scale, onnx.numpy_helper.to_array(narrowed) / f32(4)))
        report = tensorsan.check(made, sample(0))
        found = [(error["kind"], error["node"], error["op"]) for error in report.errors]
        assert found == [("saturation", f"{name}_quant", op)], report.text


@pytest.mark.parametrize(
    ("size", "count", "outlier", "errors"),
    [
        (400, 1, 1.3, []),
        (400, 1, 2, ["saturation"]),
        (400, 5, 1.1, ["saturation"]),
        (40000, 1, 2, []),
        (40000, 1, 4, ["saturation"]),
    ],
)
def test_outliers_count_by_number_weight_and_distance(tensorsan, size, count, outlier, errors):
    x = f32(np.linspace(-1, 1, size))
    x[:count] = outlier
    nodes = [node("QuantizeLinear", ["x", "s", "z"], ["q"]), node("DequantizeLinear", ["q", "s", "z"], ["y"])]
    made = model(nodes, [port("x", [size])], weights=[weight("s", f32(1 / 127)), weight("z", np.int8(0))])
    assert [error["kind"] for error in tensorsan.check(made, {"x": x}).errors] == errors


def test_a_harmless_clip_is_not_magnified_by_later_rounding(tensorsan):
    """The clip moves the sum by a sixth of a step of the second quantiser, across a tie."""
    nodes = [
        node("QuantizeLinear", ["x", "fine", "z"], ["q"]),
        node("DequantizeLinear", ["q", "fine", "z"], ["d"]),
        node("Add", ["d", "base"], ["sum"]),
        node("QuantizeLinear", ["sum", "coarse", "z"], ["r"]),
        node("DequantizeLinear", ["r", "coarse", "z"], ["y"]),
    ]
    values = {"fine": f32(0.001), "coarse": f32(1), "z": np.int8(0), "base": f32([20.3, 10, 5, 2])}
    made = model(nodes, [port("x", [4])], weights=[weight(*item) for item in values.items()])
    report = tensorsan.check(made, {"x": f32([0.29, 0.1, 0.05, -0.1])})
    assert [(f["severity"], f["node"]) for f in report.findings] == [("note", "q")], report.text


@pytest.mark.parametrize(("row", "errors"), [(0, ["saturation"]), (1, [])])
def test_a_mask_collapses_a_dynamic_quantiser(tensorsan, row, errors):
    """The masked element meets zeros, so the small ones make the result, unless the mask does."""
    nodes = Nodes()
    x = f32(nodes.random.normal(size=(1, 32)))
    x[0, 0] = -1e5
    b = nodes.codes(np.int8, 32, 8, most=63)
    b[row] = 0
    name = nodes.add("DynamicQuantizeMatMul", x, b, f32(0.01))
    report = tensorsan.check(nodes.model(), nodes.feeds)
    assert [finding["node"] for finding in report.findings] == [name], report.text
    assert [error["kind"] for error in report.errors] == errors, report.text


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_dynamic_quantiser_hides_no_nan(tensorsan, special):
    nodes = Nodes()
    nodes.add("DynamicQuantizeMatMul", f32([[1, special, 2, 3]]), nodes.codes(np.int8, 4, 8), f32(0.01))
    report = tensorsan.check(nodes.model(), nodes.feeds)
    assert [error["kind"] for error in report.errors] == ["nan"], report.text


@pytest.mark.parametrize(("depth", "errors"), [(33000, []), (33100, ["int-overflow"])])
@pytest.mark.parametrize("op", ["MatMulInteger", "ConvInteger"])
def test_sums_beyond_int32(tensorsan, op, depth, errors):
    nodes = Nodes()
    shapes = [(1, depth), (depth, 1)] if op == "MatMulInteger" else [(1, depth, 1, 1)] * 2
    nodes.add(op, *(np.full(shape, 255, np.uint8) for shape in shapes), domain="")
    assert [error["kind"] for error in tensorsan.check(nodes.model(), nodes.feeds).errors] == errors


@pytest.mark.parametrize("fragile", ["m2", "m3"])
@pytest.mark.parametrize("form", FORMS)
def test_diff_ranks_the_fragile_layer_first(tensorsan, form, fragile):
    source = tensorsan.save(network(fragile))
    diff = Diff(tensorsan, source, quantized(source, form), feeds=sample(0))
    layers = diff.json["layers"]
    assert (layers[0]["node"], layers[0]["op"]) == (fragile, "MatMul"), diff.text
    assert layers[0]["arithmetic_error"] > 3 * layers[1]["error"], diff.text
    assert {"m1", "m2", "m3"} | (set() if form == "int4" else {"c1", "c2"}) <= {
        each["node"] for each in layers
    }
    assert not {"relu", "pool", "flatten"} & {each["node"] for each in layers}, diff.text
    assert "quantisation error" in diff.text


def test_diff_measures_a_layer_as_numpy_does(tensorsan):
    x, w = (f32(np.random.default_rng(seed).normal(size=(32, 32))) for seed in (0, 1))
    codes, step = np.int8(np.rint(w * 8)), f32(0.25)
    nodes = [
        node("DequantizeLinear", ["codes", "scale"], ["w"]),
        node("MatMul", ["x", "w"], ["h"], name="product"),
        node("QuantizeLinear", ["h", "step", "zero"], ["q"]),
        node("DequantizeLinear", ["q", "step", "zero"], ["d"]),
    ]
    values = {"codes": codes, "scale": f32(1 / 8), "step": step, "zero": np.int8(0)}
    ports = [port("x", [32, 32])]
    first = model([nodes[1], node("Neg", ["h"], ["y"])], ports, weights=[weight("w", w)])
    second = model(
        [*nodes, node("Neg", ["d"], ["y"])], ports, weights=[weight(*each) for each in values.items()]
    )
    [layer] = Diff(tensorsan, first, second, feeds={"x": x}).json["layers"]
    h = x @ w
    arithmetic, result = (
        np.linalg.norm(y - h) / np.linalg.norm(h) for y in (x @ codes / 8, np.rint(h / step) * step)
    )
    expected = {"error": np.hypot(arithmetic, result), "arithmetic_error": arithmetic, "result_error": result}
    assert (layer.pop("node"), layer.pop("op")) == ("product", "MatMul")
    assert layer == pytest.approx(expected, rel=1e-3)


def test_diff_ranks_no_layers_of_a_float_model(tensorsan):
    changed = network()
    changed.graph.node[4].op_type = "Sub"
    diff = Diff(tensorsan, network(), changed, feeds=sample(0))
    assert (diff.errors, diff.json["layers"]) == (["residual"], [])
    assert "quantisation error" not in diff.text


def test_diff_pairs_codes_by_name_after_a_node_that_is_spelled_anew(tensorsan):
    first, second = network(), network()
    first.graph.node[1].op_type = "HardSwish"
    del second.graph.node[1]
    second.graph.node.insert(1, node("HardSigmoid", ["a"], ["gate"], name="gate", alpha=1 / 6))
    second.graph.node.insert(2, node("Mul", ["a", "gate"], ["b"], name="swish"))
    diff = Diff(tensorsan, first, quantized(tensorsan.save(second), "operators"), feeds=sample(0))
    assert {"relu", "c2", "residual", "m1", "m2", "m3"} <= {each["node"] for each in diff.json["layers"]}, (
        diff.text
    )
    assert diff.json["layers"][0]["error"] < 0.05, diff.text


def test_diff_takes_no_moved_transpose_for_an_error(tensorsan):
    def spelled(*steps):
        nodes = [node(op, [source], [result], name=op) for op, source, result in steps]
        return model(nodes, [port("x", [4, 4])])

    first = spelled(("Transpose", "x", "a"), ("Sin", "a", "b"), ("Softmax", "b", "y"))
    second = spelled(("Sin", "x", "moved"), ("Transpose", "moved", "b"), ("Softmax", "b", "y"))
    assert Diff(tensorsan, first, second, feeds={"x": sample(0)["x"][0, 0, :4, :4]}).findings == []
