"""`opt`: its files are standard ONNX, give the original's results in ONNX Runtime, and keep the interface."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx.helper import make_node as node
from onnx_builders import assert_refused, graph, port, values, weight


def model(nodes, inputs, outputs, weights=(), opset=18):
    main = graph(nodes, inputs, outputs, weights)
    return helper.make_model(main, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def run_elsewhere(path, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(str(path), options).run(None, feeds)


def operators(proto):
    return [each.op_type for each in proto.graph.node]


@pytest.fixture
def opt(tensorsan, tmp_path):
    """Optimises a model, holds the result against ONNX Runtime on `feeds`, and returns it."""

    def optimise(original, feeds, *flags):
        source, target = tensorsan.save(original), tmp_path / "simple.onnx"
        result = tensorsan.raw("opt", source, "-o", target, *flags)
        assert result.returncode == 0, result.stderr
        onnx.checker.check_model(target, full_check=True)
        for actual, expected in zip(run_elsewhere(target, feeds), run_elsewhere(source, feeds), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)
        return onnx.load(target)

    return optimise


def convolution(opset=18):
    statistics = [weight(name, 1 + np.abs(values(4, seed=i))) for i, name in enumerate("sbmv")]
    nodes = [
        node("Constant", [], ["pads"], value=weight("", [0, 0, 1, 1, 0, 0, 1, 1])),
        node("Pad", ["x", "pads"], ["padded"]),
        node("Conv", ["padded", "w"], ["c"], name="conv"),
        node("BatchNormalization", ["c", *"sbmv"], ["n"]),
        node("Identity", ["n"], ["i"]),
        node("Relu", ["i"], ["y"], name="act"),
    ]
    weights = [weight("w", values(4, 3, 3, 3)), *statistics]
    return model(nodes, [port("x", ["batch", 3, 5, 5])], [port("y", ["batch", 4, 5, 5])], weights, opset)


IMAGES = {"x": values(2, 3, 5, 5)}


def test_the_interface_and_the_notes_stay(opt):
    original = convolution(opset=12)
    original.doc_string, original.domain, original.model_version = "About it.", "org.example", 7
    helper.set_model_props(original, {"labels": "cat,dog"})
    original.graph.node[-1].doc_string = "net.py(42): forward"
    simple = opt(original, IMAGES)
    assert [(n.op_type, n.name) for n in simple.graph.node] == [("Conv", "conv"), ("Relu", "act")]
    for field in ("doc_string", "domain", "model_version", "metadata_props", "opset_import"):
        assert getattr(simple, field) == getattr(original, field)
    assert (simple.graph.input, simple.graph.output) == (original.graph.input, original.graph.output)
    assert [note.value for note in simple.graph.node[1].metadata_props] == ["net.py:42"]


@pytest.mark.parametrize("opset", [9, 11, 12, 13, 17, 18, 21])
def test_each_opset_keeps_its_spellings(opt, opset):
    def listing(op, inputs, outputs, name, numbers, since):
        if opset < since:
            return node(op, inputs, outputs, **{name: numbers})
        weights.append(weight(f"{op}_list", numbers))
        return node(op, [*inputs, f"{op}_list"], outputs)

    weights = [weight("scales", np.float32([1, 1, 2, 1]))]
    if opset >= 11:
        weights.append(weight("roi", np.float32([])))
    nodes = [
        listing("Unsqueeze", ["x"], ["a"], "axes", [1], 13),
        node("Upsample", ["a", "scales"], ["b"])
        if opset < 11
        else node("Resize", ["a", "roi", "scales"], ["b"]),
        listing("Split", ["b"], ["c", "d"], "split", [2, 4], 13),
        node("Softmax", ["c"], ["e"], axis=3),
        listing("ReduceMean", ["e"], ["f"], "axes", [2], 18),
        listing("ReduceSum", ["d"], ["g"], "axes", [2], 13),
        node("Add", ["f", "g"], ["h"]),
        listing("Squeeze", ["h"], ["y"], "axes", [1, 2], 13),
    ]
    nodes[2].attribute.append(helper.make_attribute("axis", 2))
    simple = opt(
        model(nodes, [port("x", ["n", 3, 4])], [port("y", ["n", 4])], weights, opset), {"x": values(2, 3, 4)}
    )
    assert simple.opset_import[0].version == max(opset, 11)
    assert len(simple.graph.node) == len(nodes)
    assert {w.name for w in simple.graph.initializer} <= {i for n in simple.graph.node for i in n.input}


@pytest.mark.parametrize(("opset", "fused"), [(19, False), (20, True)])
def test_a_fusion_waits_for_its_opset(opt, opset, fused):
    nodes = [
        node("Div", ["x", "root"], ["a"]),
        node("Erf", ["a"], ["b"]),
        node("Add", ["b", "one"], ["c"]),
        node("Mul", ["x", "c"], ["d"]),
        node("Mul", ["d", "half"], ["y"]),
    ]
    weights = [weight(name, np.float32(x)) for name, x in (("root", 2**0.5), ("one", 1), ("half", 0.5))]
    simple = opt(model(nodes, [port("x", [8])], [port("y", [8])], weights, opset), {"x": values(8)})
    assert (operators(simple) == ["Gelu"], simple.opset_import[0].version) == (fused, opset)


def test_dim_fixes_a_size_and_folds_what_follows(opt):
    nodes = [node("Size", ["x"], ["n"]), node("Cast", ["n"], ["f"], to=1), node("Div", ["x", "f"], ["y"])]
    original = model(nodes, [port("x", ["batch", 4])], [port("y", ["batch", 4])])
    assert operators(opt(original, {"x": values(3, 4)})) == ["Size", "Cast", "Div"]
    simple = opt(original, {"x": values(3, 4)}, "--dim", "batch=3")
    assert operators(simple) == ["Div"]
    assert [*simple.graph.input, *simple.graph.output] == [port("x", [3, 4]), port("y", [3, 4])]


def test_a_name_that_lies_does_no_harm(opt):
    nodes = [node("Shape", ["a"], ["s"]), node("Shape", ["b"], ["t"]), node("Sub", ["s", "t"], ["y"])]
    original = model(nodes, [port("a", ["n"]), port("b", ["n"])], [port("y", [1], np.int64)])
    assert len(opt(original, {"a": values(5), "b": values(3)}).graph.node) == 3


def test_the_file_does_not_grow(opt):
    table = np.random.default_rng(0).standard_normal((256, 256)).astype(np.float32)
    nodes = [
        node("ConstantOfShape", ["sizes"], ["zeros"], value=weight("", np.float32([2]))),
        node("Cast", ["half"], ["wide"], to=1),
        node("DequantizeLinear", ["small", "step"], ["real"]),
        node("Transpose", ["table"], ["turned"]),
        node("Sum", ["x", "zeros", "wide", "real", "table", "twin", "turned"], ["y"]),
    ]
    arrays = {"sizes": [256, 256], "half": table.astype(np.float16), "small": table[0].astype(np.int8)}
    arrays |= {"step": np.float32(0.5), "table": table, "twin": table}
    original = model(
        nodes, [port("x", [256, 256])], [port("y", [256, 256])], [weight(*a) for a in arrays.items()]
    )
    simple = opt(original, {"x": table})
    assert operators(simple) == operators(original)
    assert simple.ByteSize() < original.ByteSize() - table.nbytes + 1000


def test_branches_share_a_weight_and_defaults_stay_inputs(opt):
    def branch(op):
        return graph(
            [node("Identity", ["x"], [f"{op}_x"]), node(op, [f"{op}_x", "w"], [op])], [], [port(op, [999])]
        )

    nodes = [node("If", ["flag"], ["y"], then_branch=branch("Add"), else_branch=branch("Mul"))]
    inputs = [port("x", [999]), port("flag", [], bool)]
    original = model(nodes, inputs, [port("y", [999])], [weight("w", values(999)), weight("flag", True)])
    simple = opt(original, {"x": values(999, seed=1), "flag": np.array(False)})
    assert [[n.op_type for n in a.g.node] for a in simple.graph.node[0].attribute] == [["Add"], ["Mul"]]
    assert simple.ByteSize() < 1.2 * 4 * 999


def test_transposes_move_only_where_they_cancel(opt):
    there, back = node("Transpose", ["x"], ["t"]), node("Transpose", ["a"], ["y"])
    ports = [port("x", [2, 3])]
    simple = opt(
        model([there, node("Exp", ["t"], ["a"]), back], ports, [port("y", [2, 3])]), {"x": values(2, 3)}
    )
    assert operators(simple) == ["Exp"]
    forked = [there, node("Exp", ["t"], ["a"]), node("Neg", ["t"], ["b"])]
    simple = opt(model(forked, ports, [port("a", [3, 2]), port("b", [3, 2])]), {"x": values(2, 3)})
    assert operators(simple) == ["Transpose", "Exp", "Neg"]


def test_passes_can_be_printed_and_left_out(tensorsan, opt, tmp_path):
    assert operators(opt(convolution(), IMAGES, "--disable-pass", "fold-pads")) == ["Pad", "Conv", "Relu"]
    result = tensorsan.raw(
        "opt", tensorsan.save(convolution()), "-o", tmp_path / "a", "--print-after", "fold-pads"
    )
    first = result.stdout.split("// after fold-pads")[1]
    assert "BatchNormalization(" in first
    assert "Pad(" not in first
    assert ["all", "nodes", "6", "2", "-4"] in [line.split() for line in result.stdout.splitlines()]


def test_results_that_differ_leave_the_old_file(tensorsan, tmp_path):
    source, target = tensorsan.save(convolution()), tmp_path / "out" / "simple.onnx"
    target.parent.mkdir()
    target.write_text("earlier")
    result = tensorsan.raw("opt", source, "-o", target, "--tolerance", "0")
    assert result.returncode == 1
    assert "output 'y' is off by" in result.stderr
    assert [file.read_text() for file in target.parent.iterdir()] == ["earlier"]


def test_refusals(tensorsan, tmp_path):
    source, target = tensorsan.save(convolution()), tmp_path / "simple.onnx"
    np.save(tmp_path / "x.npy", IMAGES["x"])
    for flags, phrase in (
        (["-o", target, "--disable-pass", "nope"], "fold-constants"),
        (["-o", target, "--print-after", "fuse-epilogues"], "no pass 'fuse-epilogues'"),
        (["-o", target, "--dim", "length=3"], "'batch'"),
        (["-o", target, "--dim", "batch=1", "-i", tmp_path / "x.npy"], "float32[1, 3, 5, 5]"),
        (["-o", source], "this command reads it"),
        (["-o", tmp_path], "it is a folder"),
        (["-o", tmp_path / "missing" / "a.onnx"], "cannot write"),
        ([], "--output"),
    ):
        assert_refused(tensorsan.raw("opt", source, *flags), phrase)
    assert not target.exists()


def test_random_nodes_are_neither_folded_nor_merged(tensorsan, tmp_path):
    nodes = [node("RandomNormalLike", ["w"], [name]) for name in "ab"] + [node("Sub", ["a", "b"], ["y"])]
    source = tensorsan.save(model(nodes, [], [port("y", [9])], [weight("w", values(9))]))
    assert tensorsan.raw("opt", source, "-o", tmp_path / "a.onnx").returncode == 0
    onnx.checker.check_model(tmp_path / "a.onnx")
    assert operators(onnx.load(tmp_path / "a.onnx")) == ["RandomNormalLike", "RandomNormalLike", "Sub"]
