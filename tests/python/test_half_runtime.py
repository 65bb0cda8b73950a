"""A plain run of a 16-bit model computes in float32, and leaves its large weights narrow in memory."""

import json
import subprocess
import sys

import numpy as np
import pytest
from half_checks import assert_close, convert
from onnx import TensorProto, helper

from tools.half.sketch import Sketch
from tools.stepwise import Evaluator

TYPES = [TensorProto.FLOAT16, TensorProto.BFLOAT16]


def narrow(array, element=TensorProto.FLOAT16):
    return array.astype(helper.tensor_dtype_to_np_dtype(element))


def lowered(tensorsan, model):
    text = tensorsan.raw("inspect", tensorsan.save(model), "--lowered").stdout
    assert "f32[" in text
    return text


@pytest.mark.parametrize("rows", [1, 2, 9])
@pytest.mark.parametrize("form", ["MatMul", "Gemm", "behind a cast", "projections"])
@pytest.mark.parametrize("element", TYPES)
def test_a_large_matrix_is_read_as_stored(tensorsan, tmp_path, element, form, rows):
    s = Sketch()
    x = s.input("x", s.normal(rows, 192))
    half, weight = s.op("Cast", "half", x, to=element), narrow(s.normal(192, 192), element)
    if form == "MatMul":
        y = s.op("Relu", "active", s.op("MatMul", "product", half, weight))
    elif form == "Gemm":
        y = s.op("Gemm", "product", half, weight, weight[0], transB=1, alpha=0.5)
    elif form == "behind a cast":
        y = s.op("MatMul", "product", x, s.op("Cast", "wide", weight, to=TensorProto.FLOAT))
    else:
        query, key = s.op("MatMul", "query", half, weight), s.op("MatMul", "key", half, weight.T.copy())
        heads = [s.op("Reshape", f"{name}_heads", name, np.array([-1, 3, 64])) for name in (query, key)]
        y = s.op("Add", "sum", *heads)
    model = s.model(s.op("Cast", "y", y, to=TensorProto.FLOAT))
    assert "f32[192, 192]" not in lowered(tensorsan, model)
    expected = Evaluator(tmp_path).run(model, s.feeds).outputs
    assert_close(tensorsan.run(model, s.feeds), expected, 2e-3 if element == TensorProto.FLOAT16 else 2e-2)


@pytest.mark.parametrize(
    ("filters", "size", "attributes"),
    [
        ((300, 256, 1, 1), (7, 5), {}),
        ((300, 256, 1, 1), (1, 1), {}),
        ((100, 80, 3, 3), (9, 9), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((100, 80, 3, 3), (3, 3), {}),
        ((96, 96, 3, 3), (16, 16), {"pads": [1, 1, 1, 1]}),
        ((210, 128, 3), (11,), {"group": 3, "dilations": [2]}),
        ((2, 4096, 3, 3), (4, 4), {}),
        ((1400, 1, 7, 7), (8, 8), {"group": 1400}),
        ((64, 48, 3, 3, 3), (3, 3, 4), {}),
    ],
)
@pytest.mark.parametrize("element", TYPES)
def test_large_filters_are_read_as_stored(tensorsan, tmp_path, element, filters, size, attributes):
    s = Sketch(opset=22)
    x = s.input("x", s.normal(1, filters[1] * attributes.get("group", 1), *size))
    weights = [narrow(s.normal(*filters), element), narrow(s.normal(filters[0]), element)]
    y = s.op("Conv", "conv", s.op("Cast", "half", x, to=element), *weights, **attributes)
    statistics = [narrow(1 + s.normal(filters[0], scale=0.1), element) for _ in range(4)]
    y = s.op("BatchNormalization", "norm", y, *statistics)
    model = s.model(s.op("Cast", "y", y, to=TensorProto.FLOAT))
    assert f"f32{list(filters)}" not in lowered(tensorsan, model)
    expected = Evaluator(tmp_path).run(model, s.feeds).outputs
    assert_close(tensorsan.run(model, s.feeds), expected, 2e-3 if element == TensorProto.FLOAT16 else 2e-2)


def test_an_infinity_under_winograd_is_convolved_again_from_narrow_filters(tensorsan, tmp_path):
    s = Sketch()
    image = narrow(s.normal(1, 96, 16, 16))
    image[0, 5, 8, 8] = np.inf
    model = s.model(s.op("Conv", "y", s.input("x", image), narrow(s.normal(96, 96, 3, 3)), pads=[1] * 4))
    expected = Evaluator(tmp_path).run(model, s.feeds).outputs["y"]
    np.testing.assert_allclose(tensorsan.run(model, s.feeds)["y"], expected, rtol=2e-3, atol=1e-2)


def test_only_the_rows_of_a_table_are_widened(tensorsan):
    s = Sketch()
    table = narrow(s.normal(1000, 64))
    rows = s.op("Gather", "rows", table, s.input("ids", np.array([3, 999, 0])))
    model = s.model(s.op("Mul", "y", rows, narrow(np.array(2))))
    assert "f32[1000, 64]" not in lowered(tensorsan, model)
    np.testing.assert_array_equal(tensorsan.run(model, s.feeds)["y"], table[[3, 999, 0]] * 2, strict=True)


def test_a_cast_still_rounds_and_a_comparison_sees_rounded_values(tensorsan):
    s = Sketch()
    x = np.array([0.1, 2049, 7e4, 1e-9], np.float32)
    half = s.op("Cast", "half", s.input("x", x), to=TensorProto.FLOAT16)
    same = s.op("Equal", "same", s.op("Add", "sum", half, narrow(np.array(0.25))), half)
    outputs = tensorsan.run(s.model(s.op("Cast", "back", half, to=TensorProto.FLOAT), same), s.feeds)
    np.testing.assert_array_equal(outputs["back"], [np.float16(0.1), 2048, np.inf, 0])
    assert outputs["same"].tolist() == [False, True, True, False]


def test_a_plain_run_hides_an_overflow_that_check_finds(tensorsan):
    s = Sketch()
    x = s.input("x", np.array([300], np.float16))
    model = s.model(s.op("Sqrt", "y", s.op("Mul", "square", x, x)))
    assert tensorsan.run(model, s.feeds)["y"] == 300
    assert [error["node"] for error in tensorsan.check(model, s.feeds).errors] == ["square"]


@pytest.mark.heavy
def test_a_converted_model_needs_half_the_memory_for_its_weights(tensorsan):
    s = Sketch()
    x = s.input("x", s.normal(1, 1024))
    for layer in range(24):
        x = s.dense(f"layer{layer}", x, 1024)
    source = tensorsan.save(s.model(x))
    converted = convert(tensorsan, source, s.feeds)

    def peak(path):
        # A child's peak starts from its parent's, so a small process stands between.
        relay = [sys.executable, "-S", "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
        printed = subprocess.check_output([*relay, tensorsan.path, "bench", path, "--runs=2", "--json=-"])
        return json.loads(printed)["peak_memory_bytes"]

    assert peak(source) - peak(converted.path) > 0.4 * source.stat().st_size
