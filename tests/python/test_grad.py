"""`grad` writes ONNX whose gradients are right on our kernels, on the reference and in ONNX Runtime.

tests/gradient checks each rule by finite differences. Here its cases go through the optimiser and a file.
"""

import re

import numpy as np
import onnx
import pytest

from tools.outputs import mismatches
from tools.paths import ROOT
from tools.peers import onnxruntime_session

# ONNX Runtime has no kernel for these, or none for what their cases ask.
NOT_IN_ONNXRUNTIME = (
    "Expm1",
    "Log1p",
    "LogCumSumExp",
    "CumProd",
    "layout = 1",
    "size = 4",
    "shape = [4]",
    "...jk",
)


def cases():
    for path in sorted((ROOT / "tests/gradient/cases").glob("*.ir")):
        for number, text in enumerate(re.split(r"^(?=graph)", path.read_text(), flags=re.MULTILINE)[1:]):
            yield pytest.param(text, id=f"{path.stem}-{number}")


def arguments_of(text):
    header = text[: text.index(") {")]
    return {
        name: [int(size) for size in re.findall(r"\d+", sizes)]
        for name, sizes in re.findall(r"%(\w+): f64\[([^]]*)\]", header)
    }


def with_loss(text):
    """The sine makes each element's cotangent another."""
    result = re.findall(r"return (%\w+)", text)[-1]
    return f"version 1\n{text[: text.rindex('return')]} %loss = Sin({result}) return %loss }}"


def with_open_sizes(text):
    end = text.index(") {")
    return (
        re.sub(r"%[^w]\w*: f\d\d\[[^]]*\]", lambda m: re.sub(r"\b\d+\b", "?", m[0]), text[:end]) + text[end:]
    )


def write_gradient(tensorsan, source, target, *flags):
    result = tensorsan.raw("grad", source, "-o", target, *flags)
    assert result.returncode == 0, result.stderr
    return target


def test_a_long_resize_needs_no_matrix(tensorsan, tmp_path):
    (tmp_path / "m.ir").write_text("""version 1
    graph(%x: f32[48000]) { %s = Constant f32[1] [2] %y = Resize(%x, _, %s) {mode = "linear"} return %y }""")
    path = write_gradient(tensorsan, tmp_path / "m.ir", tmp_path / "g.onnx", "--of", "y", "--wrt", "x")
    np.testing.assert_allclose(tensorsan.run(path, {"x": np.ones(48000, np.float32)})["grad_x"], 2, 1e-6)


@pytest.mark.parametrize("text", list(cases()))
def test_a_rule_survives_the_optimiser_and_the_file(tensorsan, tmp_path, text):
    rng = np.random.default_rng(0)
    feeds = {
        name: np.asarray(rng.uniform(*((1.2, 2.2) if name[0] == "p" else (-0.9, 0.9)), shape), np.float32)
        for name, shape in arguments_of(text).items()
    }

    def gradient_model(name, source):
        (tmp_path / f"{name}.ir").write_text(source)
        return write_gradient(
            tensorsan, tmp_path / f"{name}.ir", tmp_path / f"{name}.onnx", "--of", "loss", "--wrt", *feeds
        )

    wide = {name: value.astype(np.float64) for name, value in feeds.items()}
    exact = tensorsan.run(gradient_model("wide", with_loss(text)), wide, "--reference")
    expected = {name: value.astype(np.float32) for name, value in exact.items()}
    assert list(expected) == [f"grad_{name}" for name in feeds]
    narrow = with_loss(text).replace("f64", "f32")
    for model in gradient_model("fixed", narrow), gradient_model("open", with_open_sizes(narrow)):
        assert mismatches(tensorsan.run(model, feeds), expected) == []
        if not any(word in text for word in NOT_IN_ONNXRUNTIME):
            onnx.checker.check_model(model)
            results = onnxruntime_session(model).run(None, feeds)
            assert mismatches(dict(zip(expected, results, strict=True)), expected) == []


@pytest.fixture
def layer(tensorsan):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 11]>
        layer (float[n, 2] x, int64[n] ids) => (float[n, 2] y)
            <float[2, 2] fc_weight = {1, 2, 3, 4}, float[2] fc_bias = {5, 6}, float[2] gain = {2, 3}> {
            product = MatMul(x, fc_weight)
            hidden = Add(product, fc_bias)
            y = Mul(hidden, gain)
        }""")
    return tensorsan.save(model)


FEEDS = {"x": np.float32([[1, 2], [3, 5]]), "ids": np.int64([0, 1])}


def test_weights_are_chosen_by_name_or_pattern(tensorsan, tmp_path, layer):
    model = write_gradient(
        tensorsan, layer, tmp_path / "g.onnx", "--of", "y", "--wrt", "x", "fc_*", "fc_bias"
    )
    assert [port.name for port in onnx.load(model).graph.input] == ["x", "ids"]
    assert {name: value.tolist() for name, value in tensorsan.run(model, FEEDS).items()} == {
        "grad_x": [[8, 18], [8, 18]],
        "grad_fc_weight": [[8, 12], [14, 21]],
        "grad_fc_bias": [4, 6],
    }


def test_an_inner_value_has_a_gradient_and_what_follows_it_gives_zeros(tensorsan, tmp_path, layer):
    flags = ["--of", "hidden", "--wrt", "fc_bias", "gain", "--dim", "n=2"]
    model = write_gradient(tensorsan, layer, tmp_path / "g.onnx", *flags)
    assert onnx.load(model).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2
    assert [value.tolist() for value in tensorsan.run(model, FEEDS).values()] == [[2, 2], [0, 0]]


@pytest.mark.parametrize(
    ("of", "wrt", "cause"),
    [
        ("z", "x", "there is no output or value 'z'"),
        ("y", "hidden", "there is no input or weight 'hidden'"),
        ("y", "conv*", "there is no input or weight 'conv*'"),
        ("y", "ids", "'ids' is int64, and only floats have gradients"),
    ],
)
def test_a_wrong_name_is_explained(tensorsan, tmp_path, layer, of, wrt, cause):
    result = tensorsan.raw("grad", layer, "--of", of, "--wrt", wrt, "-o", tmp_path / "g.onnx")
    assert result.returncode == 2
    assert all(part in result.stderr for part in (layer.name, cause, "help:"))
    assert list(tmp_path.iterdir()) == [layer]


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("MatMul(%x, %x)", "the inner sizes differ"),
        ("Conv(%x, %x)", "the weights"),
        ("MaxPool(%x) {kernel_shape = [2, 2], strides = [1]}", "the data"),
        ("BitCast(%x) {to = f32}", "no gradient rule for BitCast"),
    ],
)
def test_a_node_that_cannot_be_differentiated_is_named(tensorsan, tmp_path, node, cause):
    source = tmp_path / "m.ir"
    source.write_text(f'version 1\ngraph(%x: f32[2, 3]) {{ %y = {node} from("odd") return %y }}')
    result = tensorsan.raw("grad", source, "--of", "y", "--wrt", "x", "-o", tmp_path / "g.onnx")
    assert result.returncode == 2
    assert all(part in result.stderr for part in ("m.ir", "'odd'", cause, "help:")), result.stderr


@pytest.mark.heavy
def test_a_quantiser_learns_its_scales_as_in_pytorch(tensorsan, tmp_path):
    import torch

    source = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        fake (float[3, 50] x, float[3] scale) => (float[3, 50] y) <int8[3] zero = {0, -20, 100}> {
            codes = QuantizeLinear<axis = 0>(x, scale, zero)
            rounded = DequantizeLinear<axis = 0>(codes, scale, zero)
            y = Sin(rounded)
        }""")
    feeds = {
        "x": np.random.default_rng(0).standard_normal((3, 50), np.float32),
        "scale": np.float32([0.3, 0.01, 0.02]),
    }
    x, scale = (torch.tensor(value, requires_grad=True) for value in feeds.values())
    zero = torch.tensor([0.0, -20, 100])
    torch._fake_quantize_learnable_per_channel_affine(x, scale, zero, 0, -128, 127).sin().sum().backward()
    model = write_gradient(tensorsan, tensorsan.save(source), tmp_path / "g.onnx", "--of", "y", "--wrt", "*")
    assert (
        mismatches(tensorsan.run(model, feeds), {"grad_x": x.grad.numpy(), "grad_scale": scale.grad.numpy()})
        == []
    )
