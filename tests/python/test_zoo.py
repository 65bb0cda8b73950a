"""Real models: they agree with ONNX Runtime, raise no false alarm, and give up a planted NaN."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tools.outputs import TOLERANCE, mismatches, read_npz, relative_error
from tools.peers import load_onnxruntime
from tools.zoo.catalog import MODELS
from tools.zoo.model import TEST_SIZES

pytestmark = pytest.mark.zoo


def on_models(*names):
    marks = {name: [pytest.mark.heavy] if MODELS[name].heavy else [] for name in names}
    return pytest.mark.parametrize("model", [pytest.param(MODELS[n], id=n, marks=marks[n]) for n in names])


@pytest.mark.parametrize("size", TEST_SIZES)
@on_models(*MODELS)
def test_outputs_match_onnxruntime(tensorsan, model, size):
    path, inputs = model.fetch(), model.inputs(size)
    expected = load_onnxruntime(path, read_npz(inputs))()
    assert all(np.any(output) for output in expected.values())
    assert mismatches(tensorsan.run(path, inputs), expected) == []


@pytest.mark.parametrize("size", TEST_SIZES)
@on_models(*MODELS)
def test_check_finds_no_error(tensorsan, model, size):
    report = tensorsan.check(model.fetch(), model.inputs(size))
    assert (report.status, report.errors) == (0, []), report.text


@on_models("smollm2")
def test_decoding_with_the_cache_equals_one_pass(tensorsan, model):
    feeds = read_npz(model.inputs("small"))
    expected = load_onnxruntime(model.fetch(), feeds)()["logits"]
    for start, end in ((0, 7), (7, 8), (8, 9)):
        step = {name: feeds[name][:, start:end] for name in ("input_ids", "position_ids")}
        step["attention_mask"] = feeds["attention_mask"][:, :end]
        outputs = tensorsan.run(model.fetch(), feeds | step)
        assert mismatches(outputs, {"logits": expected[:, start:end]}) == []
        feeds |= {n.replace("present", "past_key_values"): x for n, x in outputs.items() if n != "logits"}


@on_models("mobilenetv3")
def test_seeded_weights_let_the_input_reach_the_output(model):
    logits = load_onnxruntime(model.fetch(), read_npz(model.inputs("medium")))()["logits"]
    assert relative_error(logits[0], logits[1]) > 20 * TOLERANCE


def middle_layer(graph):
    """The position of the middle one of the convolutions and matrix products that have a weight."""
    weights = {weight.name for weight in graph.initializer}
    weights |= {node.output[0] for node in graph.node if node.op_type == "Constant"}
    layers = [
        position
        for position, node in enumerate(graph.node)
        if node.op_type in ("Conv", "MatMul") and node.input[1] in weights
    ]
    return layers[len(layers) // 2]


def plant_square_root(graph):
    """Takes the root of a layer's output, which has negative elements."""
    position = middle_layer(graph)
    layer = graph.node[position]
    root = helper.make_node("Sqrt", ["before_root"], [layer.output[0]], name="planted")
    layer.output[0] = "before_root"
    graph.node.insert(position + 1, root)


def plant_in_weight(graph):
    """Returns the weight's name and the index of its NaN."""
    name = graph.node[middle_layer(graph)].input[1]
    weight = next(weight for weight in graph.initializer if weight.name == name)
    values = numpy_helper.to_array(weight).copy()
    index = [extent // 3 for extent in values.shape]
    values[tuple(index)] = np.nan
    weight.CopyFrom(numpy_helper.from_array(values, name))
    return name, index


def only_error(report):
    assert (report.status, len(report.errors)) == (1, 1), report.text
    assert [finding for finding in report.findings if finding["kind"] == "nan"] == report.errors, report.text
    return report.errors[0]


@on_models("magika", "ocr-det", "resnet50", "minilm", "mobilenetv3", "whisper-tiny")
def test_a_planted_node_is_reported_once(tensorsan, model):
    proto = onnx.load(model.fetch())
    plant_square_root(proto.graph)
    error = only_error(tensorsan.check(proto, model.inputs("medium")))
    assert (error["node"], error["op"]) == ("planted", "Sqrt")


@on_models("magika", "resnet50", "minilm")
def test_a_planted_weight_is_reported_once(tensorsan, model):
    proto = onnx.load(model.fetch())
    name, index = plant_in_weight(proto.graph)
    error = only_error(tensorsan.check(proto, model.inputs("medium")))
    assert (error["node"], error["index"]) == (name, index)
