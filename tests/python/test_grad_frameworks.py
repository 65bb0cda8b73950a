"""Gradients through what the TensorFlow and StableHLO readers spell, where a spelling may have a kink."""

import math

import numpy as np
import onnx
import pytest
from stablehlo_cases import Case
from tensorflow_builders import graph_def, node, placeholder


def gradients(tensorsan, folder, content, feeds, of):
    (folder / "model").write_bytes(content)
    result = tensorsan.raw("grad", folder / "model", "--of", of, "--wrt", *feeds, "-o", folder / "grad.onnx")
    assert result.returncode == 0, result.stderr
    onnx.checker.check_model(folder / "grad.onnx")
    return list(tensorsan.run(folder / "grad.onnx", feeds).values())


def slopes(tensorsan, folder, body, *inputs, functions=""):
    case = Case(body, [np.float32(x) for x in inputs], [np.float32(inputs[0])], functions)
    return gradients(tensorsan, folder, case.text.encode(), case.feeds, "result")


def test_stop_gradient_passes_a_value_and_no_gradient(tensorsan, tmp_path):
    nodes = [node("root", "Sqrt", "x"), node("held", "StopGradient", "root"), node("y", "Mul", "x", "held")]
    feeds = {"x": np.float32([0, 4])}
    (gradient,) = gradients(tensorsan, tmp_path, graph_def([placeholder("x", [2]), *nodes]), feeds, "y")
    assert gradient.tolist() == [0, 2]
    assert tensorsan.check(tmp_path / "model", feeds, "--backward").findings == []
    assert "StopGradient" not in tensorsan.raw("inspect", tmp_path / "model", "--lowered").stdout
    (tmp_path / "model.ir").write_text(tensorsan.raw("inspect", tmp_path / "model", "--ir").stdout)
    tensorsan.raw("run", tmp_path / "model.ir", *tensorsan.input_flags(feeds), "--reference", "-o", tmp_path)
    assert np.load(tmp_path / "y.npy").tolist() == [0, 8]


def test_a_maximum_shares_a_tie_and_relu_does_not(tensorsan, tmp_path):
    maximum = "%zero = stablehlo.constant dense<0.0> : $a\n%r0 = stablehlo.maximum %a, %zero : $a"
    assert slopes(tensorsan, tmp_path, maximum, [-1, 0, 1])[0].tolist() == [0, 0.5, 1]
    function = f"func.func private @f(%a: $a) -> $a {{\n{maximum}\nreturn %r0 : $a\n}}"
    (slope,) = slopes(tensorsan, tmp_path, "%r0 = call @f(%a) : ($a) -> $a", [-1, 0, 1], functions=function)
    assert slope.tolist() == [0, 0, 1]


def test_atan2_on_the_axes_and_the_diagonals(tensorsan, tmp_path):
    y, x = np.float32([(y, x) for y in (-2, -0.0, 0, 1, 2) for x in (-2, 0, 2) if x or y]).T
    dy, dx = slopes(tensorsan, tmp_path, "%r0 = stablehlo.atan2 %a, %b : $a", y, x)
    np.testing.assert_allclose([dy, dx], [x, -y] / (x * x + y * y), atol=1e-6)


def test_the_error_functions(tensorsan, tmp_path):
    x = np.float64([0, 1e-20, -1e-9, 0.5, -1.5, 2.5])
    bell = 2 / math.sqrt(math.pi) * np.exp(-x * x)
    np.testing.assert_allclose(
        slopes(tensorsan, tmp_path, "%r0 = chlo.erfc %a : $a -> $a", x)[0], -bell, 1e-5
    )
    (slope,) = slopes(tensorsan, tmp_path, "%r0 = chlo.erf_inv %a : $a -> $a", [math.erf(each) for each in x])
    np.testing.assert_allclose(slope, 1 / bell, 1e-3)


@pytest.mark.parametrize("format", ["e5m10", "e8m7"])
def test_reduce_precision_is_straight_through(tensorsan, tmp_path, format):
    body = f"%r0 = stablehlo.reduce_precision %a, format = {format} : $a"
    assert slopes(tensorsan, tmp_path, body, [0.1, -3.3, 1000])[0].tolist() == [1, 1, 1]
