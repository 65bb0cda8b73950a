"""The kernels that backward passes are made of give what the reference evaluator gives."""

import numpy as np
import onnx
import pytest


def model_of(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> g {signature} {{ {body} }}')


def assert_tuned(tensorsan, model, feeds, kernel, tmp_path):
    trace = tmp_path / "trace.json"
    tensorsan.raw(
        "bench", tensorsan.save(model), *tensorsan.input_flags(feeds), "--runs", 1, "--trace", trace
    )
    assert f'"{kernel}"' in trace.read_text()
    actual = tensorsan.run(model, feeds)
    for name, expected in tensorsan.run(model, feeds, "--reference").items():
        np.testing.assert_array_equal(actual[name], expected)


def whole_numbers(rng, *shape):
    """They tie often, and their sums are exact."""
    return rng.integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("data", ["x", "same"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_scatter_adds_repeated_and_negative_indices(tensorsan, tmp_path, axis, data):
    model = model_of(
        "(float[a, b, c] x, float one, int64[d, e, f] i, float[d, e, f] u) => (float[a, b, c] y)",
        "sizes = Shape(x) same = Expand(one, sizes) "
        f'y = ScatterElements<axis = {axis}, reduction = "add">({data}, i, u)',
    )
    rng = np.random.default_rng(0)
    shape = [9, 40, 33]
    x, shape[axis] = whole_numbers(rng, *shape), 50
    indices = rng.integers(-x.shape[axis], x.shape[axis], shape)
    feeds = {"x": x, "one": np.float32(2), "i": indices, "u": whole_numbers(rng, *shape)}
    assert_tuned(tensorsan, model, feeds, "scatter-add", tmp_path)
    indices[-1, -1, -1] = x.shape[axis]
    assert tensorsan.raw("run", tensorsan.save(model), *tensorsan.input_flags(feeds)).returncode == 1


@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]",
        "kernel_shape = [2, 4], strides = [3, 2], ceil_mode = 1",
        'kernel_shape = [2, 3], auto_pad = "SAME_LOWER"',
    ],
)
def test_a_pool_gives_the_first_maximum_or_nan(tensorsan, tmp_path, window):
    model = model_of(
        "(float[2, 3, 14, 17] x) => (float[a, b, c, d] y, int64[a, b, c, d] i)",
        f"y, i = MaxPool<{window}>(x)",
    )
    choices = np.float32([-np.inf, -2, -1, -0.0, 0, 1, np.inf, np.nan, -np.nan])
    x = np.random.default_rng(0).choice(
        choices, (2, 3, 14, 17), p=[0.2, 0.3, 0.2, 0.1, 0.1, 0.04, 0.02, 0.02, 0.02]
    )
    assert_tuned(tensorsan, model, {"x": x}, "arg-max-pool", tmp_path)


@pytest.mark.parametrize("result", ["Identity(p)", "Add(p, t)"])
def test_a_product_reads_a_transposed_matrix(tensorsan, tmp_path, result):
    model = model_of(
        "(float[k, m] a, float[k, k] b) => (float[m, k] y)", f"t = Transpose(a) p = MatMul(t, b) y = {result}"
    )
    rng = np.random.default_rng(0)
    assert_tuned(
        tensorsan,
        model,
        {"a": whole_numbers(rng, 37, 70), "b": whole_numbers(rng, 37, 37)},
        "matmul",
        tmp_path,
    )
