"""Real models as others have quantised them: they run as in ONNX Runtime, and raise no false alarm."""

import json
import types

import numpy as np
import onnx
import pytest
from test_quantized_operators import Nodes

from tools.outputs import read_npz
from tools.peers import load_onnxruntime
from tools.zoo.catalog import MINILM, MODELS
from tools.zoo.sources import HubFile

pytestmark = [pytest.mark.zoo, pytest.mark.heavy]

PUBLISHED = HubFile(
    MINILM, "onnx/model_quantized.onnx", "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1"
)


def write_static(model, path, form):
    from onnxruntime import quantization

    source = onnx.version_converter.convert_version(onnx.load(model.fetch()), 17)
    samples = (model.make_inputs(np.random.default_rng(seed), *model.sizes["bench"]) for seed in range(12))
    quantization.quantize_static(
        source,
        path,
        types.SimpleNamespace(get_next=lambda: next(samples, None)),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,  # Without VNNI, ONNX Runtime's own sums would saturate.
    )


def write_four_bits(model, path, form):
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    # It raises the opset to 21 without converting the nodes.
    source = onnx.version_converter.convert_version(onnx.load(model.fetch()), 21)
    settings = {
        "nbits": {},
        "nbits-tables": {"op_types_to_quantize": ("MatMul", "Gather")},
        "nbits-qdq": {"quant_format": QuantFormat.QDQ},
    }[form]
    quantizer = MatMulNBitsQuantizer(source, block_size=32, **settings)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def write_published(_model, path, _form):
    PUBLISHED.write(path)


@pytest.mark.parametrize(
    ("name", "write", "form", "kernel"),
    [
        ("minilm", write_published, "dynamic", "int8"),
        ("minilm", write_four_bits, "nbits", "matmul-int4"),
        ("minilm", write_four_bits, "nbits-tables", "matmul-int4"),
        ("minilm", write_four_bits, "nbits-qdq", "matmul-int4"),
        ("resnet50", write_static, "QDQ", "int8"),
        ("resnet50", write_static, "QOperator", "int8"),
        ("mobilenetv3", write_static, "QDQ", "int8"),
        ("mobilenetv3", write_static, "QOperator", "int8"),
    ],
)
def test_it_runs_is_clean_and_has_its_layers_ranked(tensorsan, tmp_path, name, write, form, kernel):
    model, path = MODELS[name], tmp_path / "quantised.onnx"
    write(model, path, form)
    inputs = model.inputs("medium")

    # One code that is rounded the other way flips others, so two runtimes part by some of the noise.
    [truth] = load_onnxruntime(model.fetch(), read_npz(inputs))().values()
    [theirs] = load_onnxruntime(path, read_npz(inputs))().values()
    [ours] = tensorsan.run(path, inputs).values()
    noise = np.linalg.norm(theirs - truth)
    assert np.linalg.norm(ours - truth) < 1.25 * noise
    assert np.linalg.norm(ours - theirs) < (0.2 if write is write_four_bits else 1) * noise
    assert kernel in tensorsan.raw("bench", path, "-i", inputs, "--runs", 1, "--profile").stdout

    for size in ("small", "medium"):
        report = tensorsan.check(path, model.inputs(size))
        assert report.errors == [], report.text

    diff = tensorsan.raw("diff", model.fetch(), path, "-i", model.inputs("small"), "--json", "-")
    layers = json.loads(diff.stdout)["layers"]
    graph = onnx.load(model.fetch()).graph
    products = [node.name for node in graph.node if node.op_type in ("Conv", "MatMul", "Gemm")]
    assert len({layer["node"] for layer in layers} & set(products)) >= 0.75 * len(products), diff.stderr
    assert 0.01 < layers[0]["error"] < 0.5, diff.stderr


def test_a_narrowed_range_in_a_real_model_is_reported_first(tensorsan, tmp_path):
    model, path = MODELS["resnet50"], tmp_path / "quantised.onnx"
    write_static(model, path, "QOperator")
    made = onnx.load(path)
    layer = [node for node in made.graph.node if node.op_type == "QLinearAdd"][-3]
    [scale] = [each for each in made.graph.initializer if each.name == layer.input[6]]
    scale.CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) / np.float32(12), scale.name)
    )
    report = tensorsan.check(made, model.inputs("medium"))
    assert [(error["kind"], error["node"]) for error in report.errors] == [("saturation", layer.name)], (
        report.text
    )


def test_four_bits_stay_narrow_in_memory(tensorsan):
    nodes = Nodes()
    for _ in range(16):
        nodes.nbits((1,), 2048, 4096, 32, "packed")
    path = tensorsan.save(nodes.model())
    result = tensorsan.raw("bench", path, *tensorsan.input_flags(nodes.feeds), "--runs", 1, "--json", "-")
    assert json.loads(result.stdout)["peak_memory_bytes"] < 1.4 * path.stat().st_size
