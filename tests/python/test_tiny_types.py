"""Floats of up to 8 bits and integers of fewer. The oracles are ml_dtypes and onnx.reference."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_builders import assert_refused, assert_same, model, node, port, values, weight

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
FLOATS = [*FLOAT8, "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]
POWERS = "float8_e8m0fnu"
FLOAT = onnx.TensorProto.FLOAT


def number_of(name):
    return helper.np_dtype_to_tensor_dtype(np.dtype(name))


def every_value(name):
    bits = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(np.dtype(name)).bits
    return np.arange(1 << bits, dtype=np.uint8).view(name)


def through(name, **attributes):
    nodes = [
        node("Cast", ["x"], ["codes"], name="narrow", to=number_of(name), **attributes),
        node("Cast", ["codes"], ["y"], to=FLOAT),
    ]
    return model(nodes, [port("x", ["n"])], [port("y", ["n"])], opset=28, ir=14)


def fake_quantized(name, scale, **attributes):
    nodes = [
        node("QuantizeLinear", ["x", "scale", "zero"], ["codes"], name="narrow", **attributes),
        node("DequantizeLinear", ["codes", "scale", "zero"], ["y"]),
    ]
    weights = [weight("scale", np.float32(scale)), weight("zero", np.zeros((), name))]
    return model(nodes, [port("x", ["n"])], [port("y", ["n"])], weights, opset=28, ir=14)


def by_reference(source, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(source).run(None, feeds)[0]


def around_every_value(name):
    """Each value, each tie between two, their neighbours, and what lies beyond the range."""
    points = np.unique(every_value(name).astype(np.float64))
    points = points[np.isfinite(points)]
    points = np.concatenate([points, (points[1:] + points[:-1]) / 2, points * 1.07, points * 1.9])
    points = points.astype(np.float32)
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


@pytest.mark.parametrize("name", [*FLOATS, POWERS, *INTEGERS])
def test_every_code_is_read_printed_and_written_back(tensorsan, tmp_path, name):
    codes = np.resize(every_value(name), 257)  # The last byte is partly filled.
    nodes = [node("Cast", ["codes"], ["y"], to=FLOAT), node("Cast", ["finite"], ["z"], to=FLOAT)]
    finite = codes[np.isfinite(codes.astype(np.float32))][-200:]
    weights = [weight("codes", codes), weight("finite", finite)]
    source = model(nodes, [], [port("y", [257]), port("z", [200])], weights, opset=28, ir=14)
    path, text, copy = tensorsan.save(source), tmp_path / "model.ir", tmp_path / "copy.onnx"
    assert_same(tensorsan.run(source)["y"], codes.astype(np.float32))

    text.write_text(tensorsan.raw("inspect", path, "--ir").stdout)
    result = tensorsan.raw("convert", text, "--to", "onnx", "-o", copy)
    assert result.returncode == 0, result.stdout + result.stderr
    onnx.checker.check_model(copy, full_check=True)
    written = {tensor.raw_data for tensor in onnx.load(copy).graph.initializer}
    assert written == {tensor.raw_data for tensor in weights}


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float6_e2m3fn", "float4_e2m1fn", "int4", "uint2"])
def test_weights_as_varints(tensorsan, name):
    numbers = np.resize(every_value(name), 13).astype(np.float32)
    stored = helper.make_tensor("codes", number_of(name), [13], numbers.tolist())
    assert stored.int32_data
    source = model([node("Cast", ["codes"], ["y"], to=FLOAT)], weights=[stored], opset=28)
    assert_same(tensorsan.run(source)["y"], numbers)


@pytest.mark.parametrize(("name", "saturate"), [(n, 1) for n in FLOATS] + [(n, 0) for n in FLOAT8])
def test_rounding(tensorsan, name, saturate):
    x = np.append(around_every_value(name), np.float32([np.inf, -np.inf, 1e30, np.nan]))
    for source in through(name, saturate=saturate), fake_quantized(name, 0.5, saturate=saturate):
        assert_same(tensorsan.run(source, {"x": x})["y"], by_reference(source, {"x": x}))


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
@pytest.mark.parametrize("saturate", [0, 1])
def test_rounding_to_powers_of_two(tensorsan, mode, saturate):
    source, feeds = through(POWERS, round_mode=mode, saturate=saturate), {"x": around_every_value(POWERS)}
    assert_same(tensorsan.run(source, feeds)["y"], by_reference(source, feeds))


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_beyond_their_range(tensorsan, name):
    feeds = {"x": np.arange(-20, 20, dtype=np.float32)}
    for source, kind in (through(name), "int-overflow"), (fake_quantized(name, 0.7), "saturation"):
        assert_same(tensorsan.run(source, feeds)["y"], by_reference(source, feeds))
        assert [(f["kind"], f["node"]) for f in tensorsan.check(source, feeds).errors] == [(kind, "narrow")]


@pytest.mark.parametrize(
    ("name", "saturate", "kind"),
    [
        ("float8_e4m3fn", 1, "saturation"),
        ("float4_e2m1fn", 1, "saturation"),
        ("float8_e4m3fn", 0, "nan"),
        ("float8_e5m2", 0, "inf"),
    ],
)
def test_faults_are_born_where_the_range_ends(tensorsan, name, saturate, kind):
    healthy = values(50)
    for source in through(name, saturate=saturate), fake_quantized(name, 1, saturate=saturate):
        assert not tensorsan.check(source, {"x": healthy}).findings
        report = tensorsan.check(source, {"x": np.append(healthy, np.float32(1e6))})
        assert [(f["kind"], f["node"]) for f in report.errors] == [(kind, "narrow")], report.text


@pytest.mark.parametrize("make", [through, lambda name: fake_quantized(name, 1)])
@pytest.mark.parametrize("start", [0, 20])
def test_a_clip_is_followed_through_the_next_rounding(tensorsan, make, start):
    """It is an error only if the slice keeps the clipped elements."""
    first, second = make("float8_e4m3fn").graph, onnx.compose.add_prefix(make("float8_e4m3fn"), "next_").graph
    nodes = [*first.node, node("Mul", ["y", "gain"], ["next_x"]), *second.node]
    nodes.append(node("Slice", ["next_y", "start", "end"], ["z"]))
    weights = [weight("gain", np.float32(0.685)), weight("start", [start]), weight("end", [200])]
    source = model(nodes, first.input, ["z"], [*weights, *first.initializer, *second.initializer], opset=21)
    x = np.append(np.full(20, 5000, np.float32), values(180))
    errors = [(f["kind"], f["node"]) for f in tensorsan.check(source, {"x": x}).errors]
    assert errors == ([("saturation", "narrow")] if start == 0 else [])


def test_ternary_codes_are_no_collapse(tensorsan):
    assert not tensorsan.check(fake_quantized("int2", 3), {"x": values(200)}).findings


def test_diff_takes_float_codes_for_codes(tensorsan):
    plain = model(
        [node("Identity", ["x"], ["codes"]), node("Identity", ["codes"], ["y"])], [port("x", ["n"])]
    )
    paths = tensorsan.save(plain), tensorsan.save(fake_quantized("float8_e4m3fn", 0.01))
    result = tensorsan.raw("diff", *paths, *tensorsan.input_flags({"x": np.float32([3, -0.7, 1.3])}))
    assert result.returncode == 1, result.stdout + result.stderr
    assert "288" not in result.stdout  # The code of 3.


def test_text_saturates(tensorsan):
    source = through("float8_e4m3fn")
    source.graph.input[0].CopyFrom(port("x", [2], object))
    assert_same(tensorsan.run(source, {"x": np.array(["1000", "-3"])})["y"], np.float32([448, -3]))


def test_a_nan_in_a_weight(tensorsan):
    nodes = [node("Cast", ["w"], ["wide"], to=FLOAT), node("Mul", ["x", "wide"], ["y"])]
    stored = weight("w", np.array([1, np.nan, 2], "float8_e4m3fn"))
    report = tensorsan.check(model(nodes, [port("x", [3])], weights=[stored], opset=19), {"x": values(3)})
    assert [(f["kind"], f["node"]) for f in report.errors] == [("nan", "w")]


@pytest.mark.parametrize("flags", [["opt"], ["convert", "--to", "fp16"]])
def test_a_rewritten_cast_still_does_not_saturate(tensorsan, tmp_path, flags):
    path, out = tensorsan.save(through("float8_e4m3fn", saturate=0)), tmp_path / "out.onnx"
    result = tensorsan.raw(*flags, path, *tensorsan.input_flags({"x": values(9)}), "-o", out)
    assert result.returncode == 0, result.stdout + result.stderr
    onnx.checker.check_model(out, full_check=True)
    assert_same(by_reference(onnx.load(out), {"x": np.float32([3, 1000])}), np.float32([3, np.nan]))


def test_microscaled_weights(tensorsan):
    random = np.random.default_rng(0)
    codes = random.choice(every_value("float4_e2m1fn"), (64, 5))
    scales = np.exp2(random.integers(-3, 3, (2, 5))).astype(POWERS)
    nodes = [
        node("DequantizeLinear", ["codes", "scales"], ["w"], axis=0, block_size=32, output_dtype=FLOAT),
        node("MatMul", ["x", "w"], ["y"]),
    ]
    weights, x = [weight("codes", codes), weight("scales", scales)], values(3, 64)
    actual = tensorsan.run(model(nodes, [port("x", [3, 64])], weights=weights, opset=24), {"x": x})["y"]
    assert_same(actual, x @ (codes.astype(np.float32) * scales.astype(np.float32).repeat(32, axis=0)))


def test_inputs_are_narrowed_and_outputs_widened(tensorsan):
    nodes = [node("Transpose", ["x"], ["y"]), node("IsNaN", ["x"], ["z"])]
    source = model(nodes, [port("x", [1, 3], "float8_e4m3fn")], ["y", "z"], opset=21)
    outputs = tensorsan.run(source, {"x": np.float32([[0.3, -448, np.nan]])})
    assert_same(outputs["y"], np.float32([[0.3125], [-448], [np.nan]]))
    assert_same(outputs["z"], np.array([[False, False, True]]))
    beyond = tensorsan.input_flags({"x": np.float32([[1, 2, 1000]])})
    assert_refused(tensorsan.raw("run", tensorsan.save(source), *beyond), "1000", "float8e4m3fn")


def test_no_arithmetic(tensorsan):
    source = model([node("Add", ["x", "x"], ["y"], name="sum")], [port("x", [2], "int4")], opset=21)
    assert_refused(tensorsan.raw("run", tensorsan.save(source)), "'sum'", "int4", "Cast")
