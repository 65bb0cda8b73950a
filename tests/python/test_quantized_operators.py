"""Quantised operators, ONNX's and ONNX Runtime's, and the kernel for 4-bit weights."""

import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx_builders import assert_refused, assert_same, graph, model, node, port, weight

from tools import paths

f32 = np.float32
CONTRIB = "com.microsoft"


class Nodes:
    """Independent nodes in one model. A node's first operand is fed, and the others are weights."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.feeds = [], [], {}

    def add(self, op, *operands, domain=CONTRIB, **attributes):
        name = f"{op}{len(self.nodes)}"
        names = ["" if operand is None else f"{name}_{i}" for i, operand in enumerate(operands)]
        self.feeds[names[0]] = operands[0]
        self.weights += [weight(n, value) for n, value in zip(names[1:], operands[1:], strict=True) if n]
        self.nodes.append(node(op, names, [name], name=name, domain=domain, **attributes))
        return name

    def codes(self, dtype, *shape, most=127):
        middle = 128 if dtype == np.uint8 else 0
        return self.random.integers(middle - most, middle + most + 1, shape).astype(dtype)

    def scales(self, *shape, about=0.02):
        return f32(self.random.uniform(about, 2 * about, shape))

    def quantized(self, dtype, *shape, each=(), most=127):
        return self.codes(dtype, *shape, most=most), self.scales(*each), self.codes(dtype, *each, most=9)

    def nbits(self, rows, n, k, block, zeros=None, bits=4, bias=False, order=None, dtype=f32, **attributes):
        blocks = -(-k // block)
        points = {
            None: None,
            "packed": self.codes(np.uint8, n, -(-blocks * bits // 8)),
            "float": self.random.uniform(0, 2**bits - 1, (n, blocks)).astype(dtype),
        }[zeros]
        return self.add(
            "MatMulNBits",
            self.random.normal(size=(*rows, k)).astype(dtype),
            self.codes(np.uint8, n, blocks, block * bits // 8),
            self.scales(n, blocks).astype(dtype),
            points,
            order,
            self.random.normal(size=n).astype(dtype) if bias else None,
            **{"K": k, "N": n, "bits": bits, "block_size": block} | attributes,
        )

    def model(self):
        inputs = [port(name, value.shape, value.dtype) for name, value in self.feeds.items()]
        made = model(self.nodes, inputs, [each.name for each in self.nodes], self.weights, opset=21)
        made.opset_import.append(helper.make_opsetid(CONTRIB, 1))
        return made


def by_onnxruntime(made, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(made.SerializeToString(), options)
    return dict(zip([output.name for output in made.graph.output], session.run(None, feeds), strict=True))


def assert_agree(actual, expected, share=1e-5):
    """A few codes may be rounded the other way."""
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
        error = np.abs(actual[name].astype(np.float64) - wanted)
        if wanted.itemsize == 1:
            assert len(np.unique(wanted)) > 3, name
            assert error.max() <= 1, name
            assert error.mean() <= 0.05, name
        else:
            bound = {"int32": 0, "float16": 4e-3}.get(wanted.dtype.name, share)
            assert error.max() <= bound * np.abs(wanted).max(), name


def assert_like_onnxruntime(tensorsan, nodes):
    made = nodes.model()
    expected = by_onnxruntime(made, nodes.feeds)
    for flags in (["--reference"], []):
        assert_agree(tensorsan.run(made, nodes.feeds, *flags), expected)


@pytest.mark.parametrize(("data", "weights"), [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])
def test_products_of_codes(tensorsan, data, weights):
    nodes = Nodes()
    result = f32(0.3), nodes.codes(data, most=9)
    windows = [{}, {"pads": [1, 2, 0, 1], "strides": [2, 1]}, {"auto_pad": "SAME_LOWER", "group": 2}]
    for each in ((), (6,)):
        # Without VNNI, ONNX Runtime's sums of two products saturate unless the weights have 7 bits.
        a, b = nodes.quantized(data, 2, 5, 20), nodes.quantized(weights, 20, 6, each=each, most=63)
        nodes.add("QLinearMatMul", *a, *b, *result, domain="")
        nodes.add("MatMulInteger", a[0], b[0], a[2], b[2], domain="")
        bias = nodes.random.integers(-9000, 9000, 6).astype(np.int32)
        nodes.add("MatMulIntegerToFloat", a[0], b[0], a[1], b[1], a[2], b[2], f32(bias / 999))
        nodes.add("DynamicQuantizeMatMul", f32(nodes.random.normal(size=(5, 20))), *b, f32(bias / 999))
        nodes.add("QGemm", a[0][0], *a[1:], *b, bias, *result, alpha=0.7)
        nodes.add("QGemm", a[0][0].T.copy(), *a[1:], b[0].T.copy(), *b[1:], bias[None], transA=1, transB=1)
        for window in windows:
            x = nodes.quantized(data, 2, 4, 6, 5)
            w = nodes.codes(weights, 6, 4 // window.get("group", 1), 3, 2, most=63)
            point = nodes.codes(weights, most=0)
            nodes.add("QLinearConv", *x, w, nodes.scales(*each), point, *result, bias, domain="", **window)
            nodes.add("ConvInteger", x[0], w, x[2], point, domain="", **window)
    assert_like_onnxruntime(tensorsan, nodes)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_operators_between_quantisers(tensorsan, dtype):
    nodes = Nodes()
    a, b = nodes.quantized(dtype, 2, 7, 6, 5), nodes.quantized(dtype, 2, 7, 6, 5)
    result = f32(0.041), nodes.codes(dtype, most=9)
    fraction = f32(1 / 256), dtype(np.iinfo(dtype).min)
    for op in ("QLinearAdd", "QLinearMul"):
        nodes.add(op, *a, *nodes.quantized(dtype, 6, 1), *result)
    nodes.add("QLinearSigmoid", *a, *fraction)
    nodes.add("QLinearLeakyRelu", *a, *result, alpha=0.3)
    for opset in (11, 13):
        nodes.add("QLinearSoftmax", *a, *fraction, axis=2, opset=opset)
    nodes.add("QLinearConcat", np.array(result[0]), result[1], *a, *b, axis=1)
    nodes.add("QLinearWhere", nodes.random.random((2, 7, 6, 5)) < 0.5, *a, *b, *result)
    for last in (0, 1):
        nodes.add("QLinearGlobalAveragePool", *a, f32(0.011), result[1], channels_last=last)
        nodes.add(
            "QLinearAveragePool", *a, *result, kernel_shape=[3, 2], pads=[1, 0, 1, 0], channels_last=last
        )
    nodes.add("DequantizeLinear", *a)
    nodes.add("QuantizeLinear", f32(nodes.random.normal(size=(4, 9))), *result)
    assert_like_onnxruntime(tensorsan, nodes)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_an_omitted_zero_point_is_zero(tensorsan, dtype):
    """ONNX Runtime's schema allows that, but its type inference does not."""
    spelled, omitted = Nodes(), Nodes()
    for nodes, zero in ((spelled, dtype(0)), (omitted, None)):
        a, b = nodes.quantized(dtype, 7, 6), nodes.quantized(dtype, 7, 6)
        for op in ("QLinearAdd", "QLinearMul"):
            nodes.add(op, *a[:2], zero, *b[:2], zero, f32(0.21), zero)
    assert_agree(
        tensorsan.run(omitted.model(), omitted.feeds), by_onnxruntime(spelled.model(), spelled.feeds)
    )


def test_every_form_of_n_bit_weights(tensorsan):
    nodes = Nodes()
    for zeros in (None, "packed", "float"):
        nodes.nbits((2, 3), 21, 80, 32, zeros, bias=True)
        nodes.nbits((3,), 21, 96, 32, zeros, dtype=np.float16)
    for zeros in (None, "float"):
        nodes.nbits((3,), 5, 48, 16, zeros, order=np.int32(np.arange(48) // 16))
        nodes.nbits((3,), 5, 64, 16, zeros, order=np.int32(nodes.random.permutation(64) // 16))
    for bits in (2, 8):
        nodes.nbits((3,), 20, 128, 32, None, bits)
        nodes.nbits((3,), 20, 128, 32, "packed", bits, bias=True)
    assert_like_onnxruntime(tensorsan, nodes)


@pytest.mark.parametrize("positions", [np.arange(48), np.arange(48)[::-1]])
def test_packed_zero_points_with_an_order(tensorsan, positions):
    """ONNX Runtime gets them as floats: with packed ones, even an order that changes nothing upsets it."""
    nodes = Nodes()
    nodes.nbits((3,), 5, 48, 16, "packed", order=np.int32(positions // 16))
    actual = tensorsan.run(nodes.model(), nodes.feeds)
    points = nodes.weights[2]
    pairs = onnx.numpy_helper.to_array(points)
    points.CopyFrom(weight(points.name, f32(np.stack([pairs & 15, pairs >> 4], -1).reshape(5, 4)[:, :3])))
    assert_agree(actual, by_onnxruntime(nodes.model(), nodes.feeds))


def test_rounded_data_is_as_near_as_in_onnxruntime(tensorsan):
    rounded, exact = Nodes(), Nodes()
    name = rounded.nbits((5,), 40, 256, 32, "packed", accuracy_level=4)
    exact.nbits((5,), 40, 256, 32, "packed")
    truth = by_onnxruntime(exact.model(), exact.feeds)[name]
    ours = tensorsan.run(rounded.model(), rounded.feeds)[name]
    theirs = by_onnxruntime(rounded.model(), rounded.feeds)[name]
    assert np.linalg.norm(ours - truth) <= max(
        1.1 * np.linalg.norm(theirs - truth), 0.007 * np.linalg.norm(truth)
    )


@pytest.fixture(params=["avx512", "avx2", "neon", "portable"])
def isa(request, tensorsan, monkeypatch):
    monkeypatch.setenv("TENSORSAN_ISA", request.param)
    if "does not run" in tensorsan.raw("run", tensorsan.save(spoilable(1, 0)[0].model())).stderr:
        pytest.skip("this CPU lacks it")


def kernels_of(tensorsan, made, feeds):
    flags = tensorsan.input_flags(feeds)
    return tensorsan.raw("bench", tensorsan.save(made), *flags, "--runs", 1, "--profile").stdout


@pytest.mark.usefixtures("isa")
def test_the_kernel_round_the_edges_of_its_tiles(tensorsan):
    nodes = Nodes()
    pick = nodes.random.choice
    for rows in [(), (1,), (1, 1), (2,), (3,), (2, 2), (5,), (7,), (11,), (12,), (3, 9)]:
        for level in (0, 4):
            for zeros in (None, "packed", "float"):
                n, k, block = pick([1, 7, 16, 33, 64, 150]), pick([5, 64, 100, 256, 600]), 16 << pick(5)
                nodes.nbits(rows, int(n), int(k), int(block), zeros, bias=pick(2), accuracy_level=level)
    for level in (0, 4, 0, 4):  # Twins, and with rows for two bands.
        nodes.nbits((130,), 3, 2304, 32, "packed", accuracy_level=level)
    made = nodes.model()
    expected = tensorsan.run(made, nodes.feeds, "--reference")
    assert_agree(tensorsan.run(made, nodes.feeds, "--threads", 3), expected, 1e-4)
    report = tensorsan.check(made, nodes.feeds)
    assert report.findings == [], report.text


def spoilable(rows, level):
    nodes = Nodes()
    name = nodes.nbits((rows,), 19, 40, 16, "float", accuracy_level=level)
    return nodes, name


@pytest.mark.usefixtures("isa")
def test_the_kernel_keeps_nan_and_infinity(tensorsan):
    nodes = Nodes()
    for rows in (1, 3, 13):
        for level in (0, 4):
            for special in (np.nan, np.inf, 0):
                data = nodes.feeds[nodes.nbits((rows,), 19, 40, 16, "float", accuracy_level=level) + "_0"]
                data[0, :16] = 0
                data[0, 35] = special
    expected = tensorsan.run(nodes.model(), nodes.feeds, "--reference")
    for name, actual in tensorsan.run(nodes.model(), nodes.feeds).items():
        assert_same(np.isfinite(actual[0]), np.full(19, np.isfinite(nodes.feeds[name + "_0"]).all()))
        np.testing.assert_allclose(actual, expected[name], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("level", [0, 4])
def test_the_kernel_runs_and_shows_an_overflow(tensorsan, level):
    nodes, name = spoilable(1, level)
    assert "matmul-int4" in kernels_of(tensorsan, nodes.model(), nodes.feeds)
    nodes.feeds[name + "_0"] = np.full((1, 40), 1e30, f32)
    nodes.weights[1].CopyFrom(weight(name + "_2", np.full((19, 3), 1e20, f32)))
    assert [error["node"] for error in tensorsan.check(nodes.model(), nodes.feeds).errors] == [name]


def four_bits(name, kind, values):
    return helper.make_tensor(name, kind, values.shape, values.ravel().tolist())


@pytest.mark.parametrize(("kind", "lowest"), [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
def test_initializers_of_four_bits(tensorsan, kind, lowest):
    random = np.random.default_rng(0)
    weights = [
        four_bits("codes", kind, random.integers(16, size=(33, 7)) + lowest),
        four_bits("points", kind, random.integers(16, size=(3, 7)) + lowest),
        weight("scales", f32(random.uniform(0.1, 1, (3, 7)))),
        weight("yes", True),
    ]
    dequantize = node("DequantizeLinear", ["codes", "scales", "points"], ["w"], axis=0, block_size=16)
    nodes = [dequantize, node("MatMul", ["x", "w"], ["y"])]
    feeds = {"x": f32(random.normal(size=(2, 33)))}
    plain = model(nodes, [port("x", [2, 33])], ["y", "w"], weights, opset=21)
    expected = by_onnxruntime(plain, feeds)
    assert_agree(tensorsan.run(plain, feeds), expected)
    assert "matmul-int4" in kernels_of(tensorsan, plain, feeds)

    branch = node("If", ["yes"], ["z"], then_branch=graph(nodes), else_branch=graph([], outputs=["x"]))
    nested = model([branch], [port("x", [2, 33])], ["z"], weights, opset=21)
    assert_agree(tensorsan.run(nested, feeds), {"z": expected["y"]})


def lookup(table, scales, points=None, **attributes):
    weights = [table, weight("scales", scales), *([] if points is None else [points])]
    operands = ["table", "ids", *(each.name for each in weights[1:])]
    gather = node(
        "GatherBlockQuantized", operands, ["y"], name="embed", domain=CONTRIB, block_size=16, **attributes
    )
    made = model([gather], [port("ids", ["batch", "length"], np.int64)], weights=weights, opset=21)
    made.opset_import.append(helper.make_opsetid(CONTRIB, 1))
    return made


@pytest.mark.parametrize("has_points", [False, True])
@pytest.mark.parametrize("form", ["int4", "uint4", 2, 4, 8])
def test_rows_of_a_table_in_blocks(tensorsan, form, has_points):
    random = np.random.default_rng(0)

    def codes(name, columns):
        if isinstance(form, int):
            return weight(name, np.uint8(random.integers(256, size=(9, -(-columns * form // 8)))))
        kind, lowest = (TensorProto.INT4, -8) if form == "int4" else (TensorProto.UINT4, 0)
        return four_bits(name, kind, random.integers(16, size=(9, columns)) + lowest)

    scales, points = f32(random.uniform(0.1, 1, (9, 3))), codes("points", 3) if has_points else None
    made = lookup(codes("table", 48), scales, points, bits=form if isinstance(form, int) else 4)
    feeds = {"ids": np.array([[0, 8, 3], [-2, 3, 5]])}
    assert_agree(tensorsan.run(made, feeds), by_onnxruntime(made, feeds))
    report = tensorsan.check(made, {"ids": np.array([[1, 9]])})
    assert [(error["kind"], error["node"]) for error in report.errors] == [("out-of-bounds", "embed")]


def test_a_table_in_blocks_along_its_columns(tensorsan):
    made = lookup(weight("table", np.zeros((16, 4), np.uint8)), np.ones((1, 4), f32), bits=8, quantize_axis=0)
    assert_refused(tensorsan.raw("run", tensorsan.save(made)), "'embed'", "leave this table out")


def test_written_again(tensorsan, tmp_path):
    nodes = Nodes()
    a, b = nodes.quantized(np.uint8, 5, 20), nodes.quantized(np.uint8, 20, 6)
    nodes.nbits((3,), 21, 80, 32, "packed", bias=True)
    nodes.add("QLinearMatMul", *a, *b, f32(0.3), a[2], domain="")
    nodes.add("QLinearAdd", *a, *a, f32(0.13))
    nodes.add("DynamicQuantizeMatMul", f32(nodes.random.normal(size=(5, 20))), *b)
    copy = tmp_path / "copy.onnx"
    subprocess.run(
        [paths.program().with_name("rewrite_onnx"), str(2**30), tensorsan.save(nodes.model()), copy],
        check=True,
    )
    onnx.checker.check_model(copy, full_check=True)
    assert_agree(by_onnxruntime(onnx.load(copy), nodes.feeds), by_onnxruntime(nodes.model(), nodes.feeds))


@pytest.mark.parametrize(
    ("change", "phrase"),
    [({"block_size": 24}, "power of two"), ({"bits": 3}, "2, 4 or 8"), ({"weight_prepacked": 1}, "GPU")],
)
def test_bad_attributes(tensorsan, change, phrase):
    nodes = Nodes()
    nodes.nbits((1,), 4, 32, 16)
    [kept] = nodes.nodes
    for attribute in [attribute for attribute in kept.attribute if attribute.name in change]:
        kept.attribute.remove(attribute)
    kept.attribute.extend(helper.make_attribute(*item) for item in change.items())
    assert_refused(tensorsan.raw("run", tensorsan.save(nodes.model())), phrase)


def test_bad_operands(tensorsan):
    short, astray = Nodes(), Nodes()
    short.nbits((1,), 4, 32, 16, N=5)
    astray.nbits((1,), 4, 32, 16, order=np.full(32, 2, np.int32))
    for nodes, kind in ((short, "shape"), (astray, "out-of-bounds")):
        assert [error["kind"] for error in tensorsan.check(nodes.model(), nodes.feeds).errors] == [kind]
