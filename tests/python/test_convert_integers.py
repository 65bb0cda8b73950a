"""`convert` to int8 and int4: the forms that it writes, their accuracy, and awkward graphs."""

import numpy as np
import pytest
from onnx import helper
from onnx_builders import graph, node, port, weight
from quantizing import TARGETS, USUAL_ERROR, attempt, convert, model, normal, normal_samples, perceptron
from test_diff import Diff

each_target = pytest.mark.parametrize("to", TARGETS)
each_int8 = pytest.mark.parametrize("to", ["int8", "int8-dynamic"])


def product(weights, x_shape=None):
    ports = [port("x", x_shape or ["n", weights.shape[0]])], [port("y", ["n", weights.shape[1]])]
    return model([node("MatMul", ["x", "w"], ["y"], name="product")], *ports, {"w": weights})


def input_scale(new):
    (quantizer,) = new.all("QuantizeLinear")
    return float(new.constants[quantizer.input[1]]), int(new.constants[quantizer.input[2]])


def weight_codes(new):
    return [array for array in new.constants.values() if array.dtype == np.int8 and array.ndim > 1]


@each_target
def test_a_perceptron_shrinks_and_stays_accurate(tensorsan, to):
    new = convert(tensorsan, perceptron(), to, normal_samples(8, 64))
    operator = {"int8": "QuantizeLinear", "int8-dynamic": "MatMulInteger", "int4-weights": "MatMulNBits"}[to]
    assert len(new.all(operator)) == 2 and new.kept() == []
    assert new.path.stat().st_size < (0.25 if to == "int4-weights" else 0.37) * new.source.stat().st_size
    assert 0 < new.error_on({"x": normal(50, 64)}) < USUAL_ERROR[to]


@pytest.mark.parametrize("to", TARGETS[1:])
def test_weights_alone_need_no_samples(tensorsan, to):
    feeds = {"x": normal(50, 64)}
    new = convert(tensorsan, perceptron(), to, None, feeds=feeds)
    assert new.report["samples"]["generated"] and "generated" in new.text
    assert new.error_on(feeds) < USUAL_ERROR[to]


def test_each_channel_has_a_scale_of_its_own(tensorsan):
    sizes = np.logspace(-4, 2, 24, dtype=np.float32)
    weights = normal(48, 24) * sizes
    new = convert(tensorsan, product(weights), "int8", normal_samples(8, 48))
    codes, scales, zeros = (
        new.constants[name] for name in new.producers[new.all("MatMul")[0].input[1]].input
    )
    assert codes.dtype == np.int8 and not zeros.any()
    assert np.all(np.abs(codes * scales - weights) <= 1.5 * scales)
    assert np.all(np.abs(codes).max(axis=0) >= 64)


def residual_network():
    shapes = {"stem": (8, 3, 3, 3), "wide": (16, 8, 1, 1), "deep": (16, 1, 3, 3), "back": (8, 8, 3, 3)}
    weights = {name: normal(*shape, scale=np.prod(shape[1:]) ** -0.5) for name, shape in shapes.items()}
    weights |= {f"{name}_bias": normal(shape[0], seed=len(shape)) / 4 for name, shape in shapes.items()}
    weights |= {name: 1 + np.abs(normal(8, seed=i)) / 4 for i, name in enumerate("sbmv")}
    weights |= {"zero": np.float32(0), "six": np.float32(6), "head": normal(10, 8), "offset": normal(10)}

    def conv(source, name, **attributes):
        pads = [shapes[name][2] // 2] * 4
        return node(
            "Conv", [source, name, f"{name}_bias"], [f"{name}_out"], name=name, pads=pads, **attributes
        )

    nodes = [
        conv("x", "stem"),
        node("BatchNormalization", ["stem_out", *"sbmv"], ["normed"]),
        node("Relu", ["normed"], ["active"]),
        node("MaxPool", ["active"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        conv("pooled", "wide"),
        node("Clip", ["wide_out", "zero", "six"], ["clipped"]),
        conv("clipped", "deep", group=16),
        conv("deep_out", "back", group=2),
        node("Add", ["back_out", "pooled"], ["sum"]),
        node("Relu", ["sum"], ["block"]),
        node("GlobalAveragePool", ["block"], ["mean"]),
        node("Flatten", ["mean"], ["flat"]),
        node("Gemm", ["flat", "head", "offset"], ["y"], transB=1),
    ]
    return model(nodes, [port("x", ["n", 3, 12, 12])], [port("y", ["n", 10])], weights)


@each_target
def test_a_convolutional_network_stays_accurate(tensorsan, to):
    new = convert(tensorsan, residual_network(), to, normal_samples(2, 3, 12, 12))
    assert new.kept() == [] and len(new.all("ConvInteger")) == (4 if to == "int8-dynamic" else 0)
    assert new.error_on({"x": normal(8, 3, 12, 12)}) < USUAL_ERROR[to]


def random_convolutions(seed):
    """Three of them, each with some activation, pool or sum after it. Returns the input's shape too."""
    rng = np.random.default_rng(seed)
    rank, channels = int(rng.integers(1, 4)), int(rng.integers(1, 7))
    shape = (2, channels, *[[40, 14, 8][rank - 1]] * rank)
    nodes, weights, last = [], {"low": np.float32(0.25), "high": np.float32(1.5)}, "x"
    for i in range(3):
        group = int(rng.choice([1, channels]))
        outputs, side = group * int(rng.integers(1, 4 if group > 1 else 9)), int(rng.choice([1, 3]))
        filters = (outputs, channels // group, *[side] * rank)
        weights |= {f"w{i}": normal(*filters, seed=i, scale=np.prod(filters[1:]) ** -0.5)}
        weights |= {f"b{i}": np.abs(normal(outputs, seed=i)) / 2}
        window = [
            {"auto_pad": "SAME_UPPER"},
            {"pads": [side - 1] * 2 * rank, "dilations": [2] * rank},
            {"pads": [1] * rank + [2] * rank, "strides": [2] * rank},
        ][rng.integers(3)]
        operands = [last, f"w{i}", f"b{i}"][: rng.integers(2, 4)]
        nodes.append(node("Conv", operands, [f"c{i}"], group=group, **window))
        op, more, attributes = [
            ("Relu", [], {}),
            ("Clip", ["low", "high"], {}),
            ("HardSwish", [], {}),
            ("Add", [f"c{i}"], {}),
            ("MaxPool", [], {"kernel_shape": [2] * rank, "pads": [0] * rank + [1] * rank}),
        ][rng.integers(5)]
        nodes.append(node(op, [f"c{i}", *more], [last := f"a{i}"], **attributes))
        channels = outputs
    names = [last, *(name for name in ("c0", "a1") if rng.integers(3) == 0)]
    return model(
        nodes, [port("x", shape)], [port(name, [None] * len(shape)) for name in names], weights
    ), shape


@each_int8
@pytest.mark.parametrize("seed", range(8))
def test_random_convolutions(tensorsan, to, seed):
    original, shape = random_convolutions(seed)
    samples = normal_samples(*shape, count=4)
    new = convert(tensorsan, original, to, samples, "--tolerance", 1, feeds=samples[0])
    assert new.kept() == [] and new.error_on(samples[0]) < 2 * USUAL_ERROR[to]


def test_tensors_stay_in_eight_bits_between_convolutions(tensorsan):
    new = convert(tensorsan, residual_network(), "int8", normal_samples(2, 3, 12, 12))
    for layer in (*new.all("Conv"), *new.all("Add"), *new.all("MaxPool"), *new.all("Gemm")):
        assert {new.producers[name].op_type for name in layer.input} == {"DequantizeLinear"}
    zeros = [new.constants[each.input[2]] for each in new.all("QuantizeLinear")]
    assert {(zero.dtype.name, zero.shape) for zero in zeros} == {("uint8", ())}
    assert new.producers["y"].op_type == "Gemm" and not new.all("BatchNormalization")
    lowered = tensorsan.raw("inspect", new.path, "--lowered").stdout
    assert (lowered.count("= IntegerConv"), lowered.count("= IntegerMatMul")) == (4, 1)


@each_int8
@pytest.mark.parametrize(
    "shape", [(33, 20), (64, 7), (6, 4, 3, 3), (6, 3, 3, 3), (5, 7, 1, 1), (4, 5, 2)], ids=str
)
def test_no_pair_of_weights_can_saturate_sixteen_bits(tensorsan, to, shape):
    weights = (1 + normal(*shape) / 8) * np.sign(normal(*shape, seed=1) + 1)
    if len(shape) == 2:
        original, x_shape = product(weights), (4, shape[0])
    else:
        x_shape = (2, shape[1], *[6] * (len(shape) - 2))
        ports = [port("x", x_shape)], [port("y", [None] * len(shape))]
        original = model([node("Conv", ["x", "w"], ["y"])], *ports, {"w": weights})
    new = convert(tensorsan, original, to, normal_samples(*x_shape))
    (codes,) = weight_codes(new)
    rows = codes.T if len(shape) == 2 else np.moveaxis(codes, 1, -1).reshape(shape[0], -1)
    pairs = np.add.reduceat(rows.astype(int), np.arange(0, rows.shape[1], 2), axis=1)
    assert 120 <= np.abs(pairs).max() <= 128


@each_target
@pytest.mark.parametrize("seed", range(4))
def test_each_form_of_gemm(tensorsan, to, seed):
    trans_a, trans_b = divmod(seed, 2)
    factors = {"alpha": 0.5, "beta": -2.0} if seed in (0, 3) else {}
    x_shape = (40, 6) if trans_a else (6, 40)
    weights = {"w": normal(*((9, 40) if trans_b else (40, 9))), "c": normal(*[(9,), (9,), (6, 1), ()][seed])}
    gemm = node("Gemm", ["x", "w", "c"], ["y"], transA=trans_a, transB=trans_b, **factors)
    original = model([gemm], [port("x", x_shape)], [port("y", [6, 9])], weights)
    new = convert(tensorsan, original, to, normal_samples(*x_shape))
    assert 0 < new.error_on({"x": normal(*x_shape)}) < USUAL_ERROR[to]


@pytest.mark.parametrize(("depth", "block"), [(7, 16), (48, 16), (100, 32), (130, 128), (256, 256)])
def test_int4_blocks_beat_plain_rounding(tensorsan, depth, block):
    weights = normal(depth, 40)
    new = convert(
        tensorsan, product(weights), "int4-weights", None, "--block-size", block, feeds={"x": weights.T}
    )
    (nbits,) = new.all("MatMulNBits")
    assert helper.get_node_attr_value(nbits, "block_size") == block
    packed, scales, packed_zeros = (new.constants[name] for name in nbits.input[1:])

    def nibbles(array):
        return np.stack([array & 15, array >> 4], axis=-1).reshape(40, -1).astype(np.float32)

    def spread(array):
        return np.repeat(array, block, axis=1)[:, :depth]

    ours = (nibbles(packed)[:, :depth] - spread(nibbles(packed_zeros))) * spread(scales)
    starts = np.arange(0, depth, block)
    low = np.minimum(np.minimum.reduceat(weights.T, starts, axis=1), 0)
    step = (np.maximum(np.maximum.reduceat(weights.T, starts, axis=1), 0) - low) / 15
    zero, step = spread(np.round(-low / step)), spread(step)
    plain = (np.clip(np.round(weights.T / step) + zero, 0, 15) - zero) * step
    assert np.linalg.norm(ours - weights.T) < np.linalg.norm(plain - weights.T)


@each_target
def test_a_table_that_is_also_the_last_layer(tensorsan, to):
    nodes = [
        node("Gather", ["table", "ids"], ["rows"]),
        node("Transpose", ["table"], ["columns"]),
        node("MatMul", ["rows", "columns"], ["y"]),
    ]
    ports = [port("ids", [1, "n"], np.int64)], [port("y", [1, "n", 400])]
    samples = [{"ids": np.arange(i, 400, 8)[None]} for i in range(8)]
    new = convert(tensorsan, model(nodes, *ports, {"table": normal(400, 64)}), to, samples)
    assert new.report["weights"]["narrow"] == 400 * 64
    assert max(array.size for array in new.constants.values() if array.dtype == np.float32) <= 800
    assert new.error_on({"ids": np.arange(-400, 400)[None]}) < USUAL_ERROR[to]


def attention(hidden):
    """The mask adds `hidden` to the scores of the padding."""
    nodes = [node("MatMul", ["x", f"w{name}"], [name]) for name in "qkv"] + [
        node("Transpose", ["k"], ["kt"], perm=[0, 2, 1]),
        node("MatMul", ["q", "kt"], ["scores"]),
        node("Where", ["mask", "zero", "hidden"], ["bias"]),
        node("Add", ["scores", "bias"], ["masked"]),
        node("Softmax", ["masked"], ["shares"]),
        node("MatMul", ["shares", "v"], ["mixed"]),
        node("MatMul", ["mixed", "wo"], ["y"]),
    ]
    weights = {f"w{name}": normal(32, 32, seed=i) / 12 for i, name in enumerate("qkvo")}
    weights |= {"zero": np.float32(0), "hidden": np.float32(hidden)}
    inputs = [port("x", [1, 10, 32]), port("mask", [1, 1, 10], bool)]
    return model(nodes, inputs, [port("y", [1, 10, 32])], weights)


MASK_VALUES = [-1e4, -1e9, np.finfo(np.float32).min, -np.inf]


@pytest.mark.parametrize("hidden", MASK_VALUES)
def test_an_attention_mask_sets_no_scale(tensorsan, hidden):
    masks = [{"mask": np.arange(10)[None, None] < 3 + i % 7} for i in range(65)]
    unseen, *samples = (x | mask for x, mask in zip(normal_samples(1, 10, 32, count=65), masks, strict=True))
    new = convert(tensorsan, attention(hidden), "int8", samples)
    assert sorted(each.input[0].removesuffix("_smoothed") for each in new.all("QuantizeLinear")) == [
        "mixed",
        "x",
    ]
    assert new.kept() == [] and new.error_on(unseen) < USUAL_ERROR["int8"]


@pytest.mark.parametrize("hidden", MASK_VALUES[:2])
def test_a_mask_that_reaches_a_product_sets_no_scale(tensorsan, hidden):
    nodes = [
        node("Where", ["mask", "x", "hidden"], ["masked"]),
        node("MatMul", ["masked", "w"], ["rows"]),
        node("Where", ["mask", "rows", "zero"], ["y"]),
    ]
    weights = {"w": normal(32, 32), "zero": np.float32(0), "hidden": np.float32(hidden)}
    original = model(
        nodes, [port("x", [10, 32]), port("mask", [10, 1], bool)], [port("y", [10, 32])], weights
    )
    samples = [x | {"mask": np.arange(10)[:, None] < 7} for x in normal_samples(10, 32)]
    new = convert(tensorsan, original, "int8", samples)
    assert input_scale(new)[0] < 10 / 255 and new.error_on(samples[0]) < USUAL_ERROR["int8"]


def test_minmax_spans_the_calibration_samples_alone(tensorsan):
    samples = [{"x": np.random.default_rng(i).uniform(-1, 3, (8, 32)).astype(np.float32)} for i in range(4)]
    samples[3]["x"][0, 0] = 3.25
    new = convert(tensorsan, product(normal(32, 8)), "int8", samples, "--calibration", "minmax")
    seen = np.stack([sample["x"] for sample in samples[:3]])
    step = (seen.max() - seen.min()) / 255
    assert input_scale(new) == (pytest.approx(step), round(-seen.min() / step))
    assert new.report["samples"] == {"calibration": 3, "measured": 1, "held_out": True, "generated": False}


def test_percentile_and_mse_clip_the_tails(tensorsan):
    samples = [
        {"x": np.random.default_rng(i).laplace(size=(1, 32, 4000)).astype(np.float32)} for i in range(4)
    ]
    samples[0]["x"][0, 0, 0] = 20
    ports = [port("x", [1, 32, 4000])], [port("y", [1, 4, 4000])]
    original = model([node("Conv", ["x", "w"], ["y"])], *ports, {"w": normal(4, 32, 1)})
    seen = np.stack([sample["x"] for sample in samples[:3]])

    def scale_by(method):
        return input_scale(convert(tensorsan, original, "int8", samples, "--calibration", method))

    def squared_error(step, zero):
        return np.square((np.clip(np.round(seen / step) + zero, 0, 255) - zero) * step - seen).mean()

    low, high = np.percentile(seen, [0.001, 99.999])
    assert scale_by("percentile")[0] == pytest.approx((high - low) / 255, rel=0.03)
    assert squared_error(*scale_by("mse")) < 0.95 * squared_error(*scale_by("minmax"))


@each_int8
def test_a_channel_that_dwarfs_the_rest_is_smoothed(tensorsan, to):
    sizes = np.where(np.arange(64) == 5, 100, 1).astype(np.float32)
    samples = [{"x": sample["x"] * sizes} for sample in normal_samples(32, 64)]
    new = convert(tensorsan, product(normal(64, 16) / sizes[:, None]), to, samples)
    assert new.kept() == [] and new.error_on(samples[0]) < USUAL_ERROR[to]


@each_int8
@pytest.mark.parametrize("has_gain", [False, True])
def test_diff_takes_no_smoothing_for_an_error(tensorsan, to, has_gain):
    sizes = np.where(np.arange(64) == 5, 100, 1).astype(np.float32)
    samples = [{"x": sample["x"] * sizes} for sample in normal_samples(32, 64)]
    nodes = [
        node("Neg", ["x"], ["h"]),
        node("MatMul", ["g" if has_gain else "h", "w"], ["y"], name="product"),
    ]
    weights = {"w": normal(64, 16) / sizes[:, None]}
    if has_gain:  # It is dropped, and the smoothing stands where it stood.
        nodes.insert(1, node("Mul", ["h", "gain"], ["g"]))
        weights["gain"] = np.ones(64, np.float32)
    ports = [port("x", ["n", 64])], [port("y", ["n", 16])]
    new = convert(tensorsan, model(nodes, *ports, weights), to, samples)
    assert "h_smoothed" in new.producers
    [layer] = Diff(tensorsan, new.source, new.path, feeds=samples[0]).json["layers"]
    assert layer["node"] == "product"
    assert layer["error"] == pytest.approx(new.error_on(samples[0]), rel=0.1)


@each_int8
def test_diff_takes_no_folded_norm_for_an_error(tensorsan, to):
    nodes = [
        node("Conv", ["x", "w"], ["h"]),
        node("BatchNormalization", ["h", "gain", "shift", "shift", "gain"], ["y"]),
    ]
    weights = {"w": normal(8, 8, 1, 1), "gain": 4 + normal(8), "shift": normal(8)}
    ports = [port("x", [1, 8, 6, 6])], [port("y", [1, 8, 6, 6])]
    samples = normal_samples(1, 8, 6, 6)
    new = convert(tensorsan, model(nodes, *ports, weights), to, samples)
    layers = Diff(tensorsan, new.source, new.path, feeds=samples[0]).json["layers"]
    assert 0 < layers[0]["error"] < USUAL_ERROR[to]


def test_channels_that_few_rows_left_quiet_keep_their_room(tensorsan):
    loud, other = (np.where(np.arange(64) == channel, 30, 1).astype(np.float32) for channel in (5, 9))
    samples = [{"x": np.abs(sample["x"]) * loud} for sample in normal_samples(1, 64)]
    new = convert(tensorsan, product(normal(64, 16) / loud[:, None]), "int8", samples)
    assert new.error_on({"x": np.ones((1, 64), np.float32) * other}) < USUAL_ERROR["int8"]


@each_target
def test_degenerate_channels(tensorsan, to):
    weights = normal(32, 6) * np.array([0, 1e-38, 1e-12, 1, 1, 1], np.float32)
    gemm = node("Gemm", ["x", "w", "c"], ["y"])
    bias = np.array([3, -2, 5, 0, 1, 1e-20], np.float32)
    original = model([gemm], [port("x", ["n", 32])], [port("y", ["n", 6])], {"w": weights, "c": bias})
    new = convert(tensorsan, original, to, [{"x": normal(0, 32)}, *normal_samples(8, 32)])
    np.testing.assert_allclose(tensorsan.run(new.path, {"x": normal(1, 32)})["y"][0, :3], bias[:3], rtol=1e-3)


def branches():
    """One branch has weights of its own, and the other reads the main graph's."""

    def branch(name, weights):
        product = node("MatMul", ["x", name], [f"by_{name}"], name=f"times_{name}")
        return graph([product], [], [port(f"by_{name}", ["n", 16])], weights)

    inner = branch("inner", [weight("inner", normal(32, 16, seed=1))])
    choice = node("If", ["flag"], ["y"], then_branch=inner, else_branch=branch("outer", []))
    inputs = [port("x", ["n", 32]), port("flag", [], bool)]
    return model([choice], inputs, [port("y", ["n", 16])], {"outer": normal(32, 16)})


@each_target
def test_both_branches_are_quantised(tensorsan, to):
    samples = [x | {"flag": np.array(i % 3 == 0)} for i, x in enumerate(normal_samples(8, 32))]
    new = convert(tensorsan, branches(), to, samples)
    assert new.report["nodes"]["narrow"] == 2
    assert all(array.size < 32 * 16 for array in new.constants.values() if array.dtype == np.float32)
    assert all(0 < new.error_on(sample) < USUAL_ERROR[to] for sample in samples[:2])


def test_a_branch_that_no_sample_takes_stays_in_float(tensorsan):
    new = convert(
        tensorsan, branches(), "int8", [x | {"flag": np.array(True)} for x in normal_samples(8, 32)]
    )
    assert new.kept() == ["times_outer"] and new.report["kept"][0]["cause"] == "unreached"
    assert new.error_on({"x": normal(8, 32), "flag": np.array(False)}) < 1e-6


@each_target
def test_a_branch_that_cannot_be_verified_stays_in_float(tensorsan, to):
    samples = [x | {"flag": np.array(i != 0)} for i, x in enumerate(normal_samples(8, 32))]
    new = convert(tensorsan, branches(), to, samples)
    assert new.kept() == ["times_outer"] and "no sample that verifies the model reaches it" in new.text
    assert new.error_on(samples[0]) < 1e-6


def test_samples_that_share_no_branch_get_a_remedy(tensorsan):
    samples = [x | {"flag": np.array(i == 0)} for i, x in enumerate(normal_samples(8, 32, count=2))]
    result, _ = attempt(tensorsan, branches(), "int8", samples)
    assert result.returncode == 1 and "several samples that take each branch" in result.stderr


@each_target
def test_a_loop_is_calibrated_over_all_its_trips(tensorsan, to):
    body = graph(
        [node("MatMul", ["state", "w"], ["next"]), node("Identity", ["go"], ["again"])],
        [port("trip", [], np.int64), port("go", [], bool), port("state", [8, 32])],
        [port("again", [], bool), port("next", [8, 32])],
    )
    weights = {"w": (1.4 * np.linalg.qr(normal(32, 32))[0]).astype(np.float32), "trips": np.int64(3)}
    loop = node("Loop", ["trips", "", "x"], ["y"], body=body)
    original = model([loop], [port("x", [8, 32])], [port("y", [8, 32])], weights)
    new = convert(tensorsan, original, to, normal_samples(8, 32))
    assert 0 < new.error_on({"x": normal(8, 32)}) < USUAL_ERROR[to]


@each_target
def test_nested_loops_whose_values_have_no_known_rank(tensorsan, to):
    def loop(name, start, step):
        body = graph(
            [step, node("Identity", [f"{name}_go"], [f"{name}_again"])],
            [port(f"{name}_trip", [], np.int64), port(f"{name}_go", [], bool), port(f"{name}_in", [8, 32])],
            [port(f"{name}_again", [], bool), port(step.output[0], [8, 32])],
        )
        return node("Loop", ["trips", "", start], [name], body=body)

    nested = loop("y", "x", loop("inner", "y_in", node("MatMul", ["inner_in", "w"], ["next"])))
    weights = {"w": np.linalg.qr(normal(32, 32))[0].astype(np.float32), "trips": np.int64(1)}
    original = model([nested], [port("x", [8, 32])], [port("y", [8, 32])], weights)
    assert convert(tensorsan, original, to, normal_samples(8, 32)).report["nodes"]["narrow"] == 1


def test_a_result_that_moves_into_a_branch_is_not_rounded(tensorsan):
    """ONNX Runtime's optimiser would abort."""
    arms = {
        f"{side}_branch": graph([node(op, ["flat"], [side])], [], [port(side, [2, 64])])
        for side, op in (("then", "Neg"), ("else", "Abs"))
    }
    nodes = [
        node("Conv", ["x", "w"], ["image"]),
        node("Reshape", ["image", "shape"], ["flat"]),
        node("If", ["flag"], ["y"], **arms),
    ]
    ports = [port("x", [2, 4, 4, 4]), port("flag", [], bool)], [port("y", [2, 64])]
    original = model(nodes, *ports, {"w": normal(4, 4, 1, 1), "shape": np.array([2, 64])})
    samples = [x | {"flag": np.array(True)} for x in normal_samples(2, 4, 4, 4)]
    assert len(convert(tensorsan, original, "int8", samples).all("QuantizeLinear")) == 1


@each_target
@pytest.mark.parametrize(("opset", "ir"), [(7, 3), (11, 6), (13, 7), (21, 10)])
def test_old_and_new_opsets(tensorsan, to, opset, ir):
    original = perceptron(opset=opset, ir=ir)
    original.graph.node[-1].output[0] = "scores"
    original.graph.node.append(node("Softmax", ["scores"], ["y"]))
    if ir == 3:  # It lists every weight as an input.
        original.graph.input.extend(port(each.name, each.dims) for each in original.graph.initializer)
    new = convert(tensorsan, original, to, normal_samples(8, 64))
    assert new.report["nodes"]["narrow"] == 2 and 0 < new.error_on({"x": normal(50, 64)}) < USUAL_ERROR[to]


@each_target
def test_layers_that_share_weights_share_codes(tensorsan, to):
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("Tanh", ["a"], ["b"]), node("MatMul", ["b", "w"], ["y"])]
    original = model(nodes, [port("x", ["n", 128])], [port("y", ["n", 128])], {"w": normal(128, 128) / 12})
    new = convert(tensorsan, original, to, normal_samples(8, 128))
    assert new.path.stat().st_size < 0.35 * new.source.stat().st_size
    assert new.error_on({"x": normal(8, 128)}) < USUAL_ERROR[to]


@each_target
def test_the_file_does_not_depend_on_the_threads(tensorsan, to):
    original, samples = perceptron(width=160), normal_samples(4, 160, count=4)
    one, three = (convert(tensorsan, original, to, samples, "--threads", n).path.read_bytes() for n in (1, 3))
    assert one == three
