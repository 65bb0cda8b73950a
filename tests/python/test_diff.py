"""`diff`: faithful copies raise no error, and a change is named at its node, once."""

import copy
import json
import re
import types

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx_builders import assert_refused, graph, model, node, port, weight
from onnxruntime.quantization import quantize_static
from onnxruntime.transformers.float16 import convert_float_to_float16
from test_zoo import middle_layer

from tools.outputs import read_npz
from tools.peers import load_onnxruntime
from tools.zoo.catalog import MODELS

RANDOM = np.random.default_rng(0)
FEEDS = {"x": RANDOM.normal(size=(4, 16)).astype(np.float32)}
WEIGHTS = {name: RANDOM.normal(size=(16, 16)).astype(np.float32) / 4 for name in ("wq", "wk", "wo")}


def network(alpha=0.1, **changed):
    nodes = [
        node("MatMul", ["x", "wq"], ["q"], name="query"),
        node("MatMul", ["x", "wk"], ["k"], name="key"),
        node("LeakyRelu", ["k"], ["gate"], name="leak", alpha=alpha),
        node("Mul", ["q", "gate"], ["mixed"], name="mix"),
        node("MatMul", ["mixed", "wo"], ["o"], name="project"),
        node("Add", ["o", "x"], ["y"], name="residual"),
    ]
    weights = [weight(name, value) for name, value in (WEIGHTS | changed).items()]
    return model(nodes, [port("x", [4, 16])], [port("y", [4, 16])], weights)


def nudged(name, amount):
    changed = WEIGHTS[name].copy()
    changed[3, 5] += amount
    return {name: changed}


def renamed(source):
    return onnx.compose.add_prefix(source, "other/")


def in_fp16(source):
    return convert_float_to_float16(copy.deepcopy(source), keep_io_types=True)


def optimised(source, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    options.log_severity_level = 3
    onnxruntime.InferenceSession(source.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return folder / "optimised.onnx"


def dumped(source, feeds):
    """All that ONNX Runtime computes."""
    source = copy.deepcopy(source)
    known = {output.name for output in source.graph.output}
    names = [name for made in source.graph.node if made.op_type != "Constant" for name in made.output]
    source.graph.output.extend(
        helper.make_empty_tensor_value_info(name) for name in names if name not in known
    )
    return load_onnxruntime(source.SerializeToString(), feeds)()


class Diff:
    def __init__(self, tensorsan, *arguments, feeds=FEEDS):
        result = tensorsan.raw(
            "diff", *map(tensorsan.save, arguments), *tensorsan.input_flags(feeds), "--json", "-"
        )
        assert result.returncode != 2, result.stderr
        self.text = result.stderr
        self.json = json.loads(result.stdout)
        self.findings = self.json["findings"]
        self.found = [(finding["severity"], finding["node"]) for finding in self.findings]
        self.errors = [name for severity, name in self.found if severity == "error"]
        assert result.returncode == (1 if self.errors else 0)


def test_a_model_equals_itself(tensorsan):
    diff = Diff(tensorsan, network(), network())
    assert diff.found == []
    assert [pair["total_error"] for pair in diff.json["pairs"]] == [0] * 6


@pytest.mark.parametrize("convert", [copy.copy, renamed, in_fp16, lambda source: renamed(in_fp16(source))])
@pytest.mark.parametrize(
    ("change", "culprit", "words"),
    [({}, None, ""), (nudged("wk", 1), "key", "weight 'wk'"), ({"alpha": 0.3}, "leak", "attribute 'alpha'")],
)
def test_a_change_is_named_once(tensorsan, convert, change, culprit, words):
    diff = Diff(tensorsan, network(), convert(network(**change)))
    assert [(severity, name.removeprefix("other/")) for severity, name in diff.found] == (
        [("error", culprit)] if culprit else []
    )
    assert words in diff.text


def test_severity_follows_each_changes_own_effect(tensorsan):
    changed = network(**nudged("wq", 0.003), **nudged("wo", 2))
    assert Diff(tensorsan, network(), changed).found == [("error", "project"), ("note", "query")]
    assert Diff(tensorsan, network(), changed, "--tolerance", "10").errors == []


def test_a_shared_name_that_means_something_else(tensorsan):
    def scaled_twice(first, second):
        nodes = [node("Mul", ["x", "first"], ["t"]), node("Mul", ["t", "second"], ["y"])]
        weights = [weight("first", np.float32(first)), weight("second", np.float32(second))]
        return model(nodes, [port("x", [4, 16])], weights=weights)

    assert Diff(tensorsan, scaled_twice(2, 3), scaled_twice(3, 2)).found == []


def test_changes_in_a_row_of_a_renamed_model(tensorsan):
    def layers(scale):
        names = ["x", "a", "b", "c", "y"]
        nodes = [node("MatMul", [names[i], f"w{i}"], [names[i + 1]]) for i in range(4)]
        weights = [weight(f"w{i}", WEIGHTS["wq"] * np.float32(scale + i)) for i in range(4)]
        return model(nodes, [port("x", [4, 16])], weights=weights)

    assert Diff(tensorsan, layers(1), renamed(layers(1.5))).errors == [f"other/{name}" for name in "abcy"]


def test_changed_weight_of_a_folded_and_renamed_layer(tensorsan):
    def layer(nodes, **weights):
        tail = [node("Tanh", ["h"], ["t"]), node("Add", ["t", "x"], ["y"])]
        return model(nodes + tail, [port("x", [4, 16])], weights=[weight(*item) for item in weights.items()])

    product = [node("MatMul", ["x", "w"], ["p"]), node("Mul", ["p", "scale"], ["h"])]
    original = layer(product, w=WEIGHTS["wq"], scale=np.float32(3))
    folded = layer([node("MatMul", ["x", "w"], ["h"], name="folded")], w=3 * nudged("wq", 1)["wq"])
    assert Diff(tensorsan, original, renamed(folded)).found == [("error", "other/folded")]


def test_overflow_in_a_converted_model(tensorsan):
    nodes = [
        node("Mul", ["x", "x"], ["square"], name="square"),
        node("ReduceMean", ["square", "axes"], ["mean"], name="mean"),
        node("Sqrt", ["mean"], ["root"], name="root"),
        node("Div", ["x", "root"], ["y"], name="divide"),
    ]
    source = model(nodes, [port("x", [4, 16])], [port("y", [4, 16])], [weight("axes", [-1])])
    diff = Diff(tensorsan, source, in_fp16(source), feeds={"x": FEEDS["x"] * 400})
    assert (diff.found, diff.findings[0]["value"]) == ([("error", "square")], "inf")


@pytest.mark.parametrize(("scale", "errors"), [(0.0003, []), (0.00002, ["other/restore"])])
def test_inserted_quantiser(tensorsan, scale, errors):
    changed = network()
    changed.graph.node[3].input[0] = "restored"
    changed.graph.node.insert(1, node("QuantizeLinear", ["q", "scale", "zero"], ["small"]))
    changed.graph.node.insert(
        2, node("DequantizeLinear", ["small", "scale", "zero"], ["restored"], name="restore")
    )
    changed.graph.initializer.extend([weight("scale", np.float32(scale)), weight("zero", np.int16(0))])
    changed.opset_import[0].version = 21
    assert Diff(tensorsan, network(), renamed(changed)).errors == errors


def pooled_convolution(**attributes):
    nodes = [
        node("Conv", ["x", "w"], ["c"], name="conv", **attributes),
        node("Relu", ["c"], ["r"], name="relu"),
        node("GlobalAveragePool", ["r"], ["g"], name="pool"),
        node("Flatten", ["g"], ["y"], name="flatten"),
    ]
    return model(nodes, [port("x", [1, 4, 16])], weights=[weight("w", WEIGHTS["wq"].reshape(16, 4, 4))])


@pytest.mark.parametrize("order", [list, reversed])
def test_a_quantiser_that_stands_for_a_relu(tensorsan, tmp_path, order):
    feeds = {"x": FEEDS["x"][None]}
    batches = iter([feeds])
    paths = [tensorsan.save(pooled_convolution()), tmp_path / "int8.onnx"]
    quantize_static(*paths, types.SimpleNamespace(get_next=lambda: next(batches, None)))
    assert "Relu" not in {made.op_type for made in onnx.load(paths[1]).graph.node}
    diff = Diff(tensorsan, *order(paths), "--tolerance", "0.03", feeds=feeds)
    assert diff.errors == [], diff.text
    assert max(pair["own_error"] for pair in diff.json["pairs"]) < 0.03, diff.text


def test_a_changed_size_that_a_pool_hides(tensorsan):
    diff = Diff(
        tensorsan, pooled_convolution(), pooled_convolution(pads=[2, 2]), feeds={"x": FEEDS["x"][None]}
    )
    assert diff.found == [("error", "conv")]
    assert "attribute 'pads'" in diff.text


def test_changed_shape_and_change_inside_a_branch(tensorsan):
    def branching(axis):
        inner = [node("ReduceSum", ["x", "axis"], ["sum"], name="sum"), node("Tanh", ["sum"], ["t"])]
        branches = {"then_branch": graph(inner, outputs=["t"]), "else_branch": graph([], outputs=["x"])}
        weights = [weight("axis", [axis]), weight("flag", True)]
        return model([node("If", ["flag"], ["y"], **branches)], [port("x", [4, 16])], weights=weights)

    assert Diff(tensorsan, branching(0), branching(1)).found == [("error", "sum")]


@pytest.mark.parametrize("form", ["npy", "npz", "pb"])
def test_dump_of_a_runtime_with_a_faulty_kernel(tensorsan, tmp_path, form):
    folder = tmp_path / "dump"
    folder.mkdir()
    feeds = {"other/x": FEEDS["x"]}
    tensors = feeds | dumped(renamed(network(alpha=0.3)), feeds)
    if form == "npz":
        np.savez(folder / "all.npz", **tensors)
    for serial, (name, tensor) in enumerate(tensors.items()):
        if form == "npy":
            np.save(folder / re.sub(r"\W", "_", name), tensor)
        if form == "pb":
            onnx.save_tensor(numpy_helper.from_array(tensor, name), folder / f"{serial}.pb")
    assert Diff(tensorsan, renamed(network()), "--against", folder, feeds=None).found == [
        ("error", "other/leak")
    ]
    assert Diff(tensorsan, renamed(network(alpha=0.3)), "--against", folder, feeds=feeds).found == []


def test_refusals(tensorsan, tmp_path):
    source, inputs = tensorsan.save(network()), tensorsan.input_flags(FEEDS)
    folder = tmp_path / "dump"
    against = ["diff", source, "--against", folder]
    assert_refused(tensorsan.raw(*against), "dump", "cannot read")
    folder.mkdir()
    assert_refused(tensorsan.raw(*against), "holds no .npy")
    np.save(folder / "unrelated", FEEDS["x"][0])
    assert_refused(tensorsan.raw(*against), "does not hold all the model's inputs")
    assert_refused(tensorsan.raw(*against, *inputs), "the dump has no tensor")
    np.save(folder / "x", -FEEDS["x"])
    assert_refused(tensorsan.raw(*against, *inputs), "another value of input 'x'")
    other = model([node("Add", ["x", "z"], ["y"])], [port("x", [4, 16]), port("z", [4, 16])])
    assert_refused(tensorsan.raw("diff", source, tensorsan.save(other), *inputs), "has an input 'z'")


def test_table_and_page(tensorsan, tmp_path):
    diff = Diff(tensorsan, network(), network(alpha=0.3), "--html", tmp_path / "diff.html")
    assert re.search(r"gate +LeakyRelu .* mismatch\n +mixed +Mul +name +0 .* inherited", diff.text)
    page = (tmp_path / "diff.html").read_text()
    assert "Worst pairs" in page and "inherited" in page


def change_a_layer(source):
    """Scales the weight of the middle layer, and returns that node."""
    layer = source.graph.node[middle_layer(source.graph)]
    tensors = {tensor.name: tensor for tensor in source.graph.initializer}
    tensors |= {
        made.output[0]: made.attribute[0].t for made in source.graph.node if made.op_type == "Constant"
    }
    tensor = tensors[layer.input[1]]
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * -2, tensor.name))
    return layer.name or layer.output[0]


@pytest.mark.zoo
@pytest.mark.parametrize(
    ("name", "way"),
    [("minilm", "fp16"), ("magika", "optimised"), ("ocr-rec", "optimised"), ("ocr-det", "dumped")],
)
def test_real_models(tensorsan, tmp_path, name, way):
    path, inputs = MODELS[name].fetch(), MODELS[name].inputs("small")

    def diff_with(source):
        if way == "dumped":
            np.savez(tmp_path / "dump.npz", **dumped(source, read_npz(inputs)))
            return Diff(tensorsan, path, "--against", tmp_path / "dump.npz", feeds=inputs)
        return Diff(
            tensorsan, path, in_fp16(source) if way == "fp16" else optimised(source, tmp_path), feeds=inputs
        )

    source = onnx.load(path)
    faithful = diff_with(source)
    assert faithful.errors == [], faithful.text
    assert len(faithful.json["pairs"]) > 4 * faithful.json["unpaired"]
    culprit = change_a_layer(source)
    changed = diff_with(source)
    assert changed.errors == [culprit], changed.text


@pytest.mark.zoo
def test_a_real_conversion_that_clamps_a_variance(tensorsan):
    path, inputs = MODELS["ocr-det"].fetch(), MODELS["ocr-det"].inputs("small")
    source = onnx.load(path)
    (variance,) = (made for made in source.graph.node if made.output[0] == "batch_norm_0.w_2")
    assert numpy_helper.to_array(variance.attribute[0].t).max() > 65504
    diff = Diff(tensorsan, path, in_fp16(source), feeds=inputs)
    assert diff.errors == ["p2o.BatchNormalization.1"]
    assert "the weight 'batch_norm_0.w_2' has changed" in diff.text
