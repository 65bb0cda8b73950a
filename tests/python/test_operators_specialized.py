"""The operators of signals, images, detectors and decoders: results, files and faults."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx_builders import assert_same, graph, model, node, port, values, weight
from operator_cases import assert_cases_pass, assert_close, merge
from test_operators_random import Dice, case, ints

FAMILIES = {}


def family(make):
    FAMILIES[make.__name__] = make
    return make


def in_opset(opset, made):
    made.opset = opset
    return made


def on_peer(source, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(source.SerializeToString(), options).run(None, feeds)


@family
def fourier(dice):
    if dice.flag():
        length, onesided = dice.between(2, 12), dice.flag()
        signal = dice.floats([2, dice.between(12, 30), 1])
        operands = signal, ints(dice.between(1, 5)), dice.maybe(dice.floats([length])), ints(length)
        return in_opset(17, case("STFT", *operands, onesided=onesided))
    signal, inverse = dice.floats([*dice.shape(2, 3), dice.between(1, 2)]), dice.flag()
    onesided = int(signal.shape[-1] == 1 and not inverse and dice.flag())
    attributes = {"axis": dice.between(1, signal.ndim - 2), "inverse": inverse, "onesided": onesided}
    return in_opset(17, case("DFT", signal, dice.maybe(ints(dice.between(5, 17))), **attributes))


@family
def grid_sample(dice):
    image = dice.floats([2, 3, *dice.shape(2, 2, smallest=2)])
    mode = dice.pick("bilinear", "nearest", "bicubic")
    padding = dice.pick("zeros", "reflection", "zeros" if mode == "bicubic" else "border")
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": dice.flag()}
    return in_opset(16, case("GridSample", image, dice.floats([2, 3, 4, 2]) * 2, **attributes))


@family
def images(dice):
    kernel, size, strides = (dice.between(low, low + 1, 2) for low in (1, 4, 1))
    pads, dilations = dice.between(0, 1, 4), dice.between(1, 2, 2)
    out = [
        (size[i] + pads[i] + pads[i + 2] - (kernel[i] - 1) * dilations[i] - 1) // strides[i] + 1
        for i in (0, 1)
    ]
    window, taps, split = (
        {"strides": strides, "pads": pads, "dilations": dilations},
        np.prod(kernel),
        dice.pick(1, 2),
    )
    group, image = dice.pick(1, 2), dice.floats([2, 4, *size])
    deforming = (
        dice.floats([2, 2 * split * taps, *out]),
        dice.floats([6]),
        dice.floats([2, split * taps, *out]),
    )
    return dice.pick(
        case("Col2Im", dice.floats([2, 3 * taps, np.prod(out)]), ints(size), ints(kernel), **window),
        case(
            "DeformConv",
            image,
            dice.floats([6, 4 // group, *kernel]),
            *deforming,
            group=group,
            offset_group=split,
            **window,
        ),
        case("AffineGrid", dice.floats([2, 2, 3]), ints(image.shape), align_corners=dice.flag()),
        case("CenterCropPad", image, ints(dice.between(1, 8, 2)), axes=[-1, 1]),
        case("MeanVarianceNormalization", image),
    )


@family
def detection(dice):
    image, corners = dice.floats([2, 2, 6, 7]), np.sort(dice.floats([5, 2, 2]) * 6 + 4, axis=1).reshape(5, 4)
    which, scale = dice.whole([5], low=0, high=1), dice.pick(0.5, 1.0)
    aligned = {"mode": dice.pick("avg", "max"), "sampling_ratio": dice.between(0, 2), "spatial_scale": scale}
    limits = ints([dice.between(1, 9)]), np.float32([0.1]), dice.maybe(np.float32([0]))
    return in_opset(
        11,
        dice.pick(
            case("RoiAlign", image, corners, which, output_height=2, output_width=3, **aligned),
            case(
                "MaxRoiPool",
                image,
                np.c_[which, corners].astype(np.float32),
                pooled_shape=[2, 3],
                spatial_scale=scale,
            ),
            case(
                "NonMaxSuppression",
                dice.floats([2, 20, 4]),
                dice.floats([2, 3, 20]),
                *limits,
                center_point_box=dice.flag(),
            ),
        ),
    )


@family
def statistics(dice):
    data, size = dice.whole(dice.shape(1, 3), np.float32, 0, 2), dice.between(1, 5)
    labelled = (
        dice.floats([3, 4, size]),
        dice.whole([3, size], low=0, high=3),
        dice.maybe(np.abs(dice.floats([4]))),
    )
    return in_opset(
        13,
        dice.pick(
            case("Unique", data, results=4, axis=dice.maybe(dice.axis(data.ndim)), sorted=dice.flag()),
            case("Det", dice.floats([2, size, size])),
            case(
                "SoftmaxCrossEntropyLoss",
                *labelled,
                reduction=dice.pick("none", "sum"),
                ignore_index=dice.maybe(1),
            ),
        ),
    )


@family
def decoders(dice):
    heads, length, past = dice.pick(1, 2, 4), dice.between(1, 5), dice.between(1, 3)
    pasts = [dice.floats([2, heads, past, size]) for size in (8, 6)]
    mask = dice.pick(
        None, dice.floats([length, past + length]), dice.floats([2, 1, length, past + length]) > -2
    )
    joined = [dice.floats([2, length, width]) for width in (32, 8 * heads, 6 * heads)]
    turned = dice.pick(4, 8)
    turning = (
        dice.floats([9, turned // 2]),
        dice.floats([9, turned // 2]),
        dice.whole([2, length], low=0, high=8),
    )
    attending = {"q_num_heads": 4, "kv_num_heads": heads, "is_causal": dice.flag(), "scale": dice.maybe(1.5)}
    return in_opset(
        24,
        dice.pick(
            case("Attention", *joined, mask, *pasts, results=3, **attending),
            case(
                "RotaryEmbedding",
                joined[0],
                *turning,
                num_heads=4,
                rotary_embedding_dim=turned,
                interleaved=dice.flag(),
            ),
            case(
                "TensorScatter",
                dice.floats([2, heads, 5, 8]),
                pasts[0],
                dice.whole([2], low=0, high=7),
                mode="circular",
            ),
        ),
    )


def answered(name):
    dice = Dice(2)
    cases = [FAMILIES[name](dice) for _ in range(24)]
    source, feeds, names = merge(cases)
    answers = iter(on_peer(source, feeds))
    for one, own_names in zip(cases, names, strict=True):
        one.expected, one.atol = [next(answers) for _ in own_names], 1e-4
    return cases


@pytest.mark.parametrize("name", FAMILIES)
def test_matches_onnx_runtime(tensorsan, name):
    assert_cases_pass(tensorsan, answered(name))


@pytest.mark.parametrize("name", FAMILIES)
def test_survives_opt_text_and_check(tensorsan, tmp_path, name):
    cases = answered(name)
    source, feeds, names = merge(cases)
    path, copy, text = tensorsan.save(source), tmp_path / "copy.onnx", tmp_path / "model.ir"
    np.savez(tmp_path / "feeds.npz", **feeds)
    result = tensorsan.raw("opt", path, "-i", tmp_path / "feeds.npz", "-o", copy)
    assert result.returncode == 0, result.stdout + result.stderr
    written = onnx.load(copy)
    assert written.opset_import[0].version == cases[0].opset
    expected = [(one, array) for one in cases for array in one.expected]
    for actual, (one, array) in zip(on_peer(written, feeds), expected, strict=True):
        assert_close(actual, array, one, "written")

    text.write_text(tensorsan.raw("inspect", path, "--ir").stdout)
    assert tensorsan.raw("run", text, "-i", tmp_path / "feeds.npz", "-o", tmp_path / "out").returncode == 0
    for output, (one, array) in zip([output for own in names for output in own], expected, strict=True):
        assert_close(np.load(tmp_path / f"out/{output}.npy"), array, one, "as text")
    assert tensorsan.check(path, tmp_path / "feeds.npz").findings == []


def test_attention_and_rotary_run_as_kernels(tensorsan):
    nodes = [
        node("RotaryEmbedding", ["q", "cos", "sin", "positions"], ["turned"]),
        node("Attention", ["turned", "k", "k", "mask"], ["y"], is_causal=1),
    ]
    inputs = [port("q", [1, 4, "n", 8]), port("k", [1, 2, "n", 8]), port("mask", [1, 1, "n", "n"], bool)]
    tables = [weight("cos", values(9, 4)), weight("sin", values(9, 4, seed=1))]
    source = model(nodes, [*inputs, port("positions", [1, "n"], np.int64)], weights=tables, opset=23)
    feeds = {"q": values(1, 4, 5, 8), "k": values(1, 2, 5, 8), "mask": values(1, 1, 5, 5) > 0}
    feeds["positions"], feeds["mask"][..., 2, :] = ints([range(5)]), False
    result = tensorsan.raw(
        "bench", tensorsan.save(source), *tensorsan.input_flags(feeds), "--profile", "--runs", 1
    )
    by_kernel = result.stdout.partition("by kernel")[2].split()
    assert {"attention", "rotary"} <= set(by_kernel), result.stdout + result.stderr
    assert tensorsan.check(source, feeds).findings == []
    assert not tensorsan.run(source, feeds)["y"][:, :, 2].any()


def summing_body(rank):
    nodes = [node("Add", ["sum", "row"], ["next"]), node("Mul", ["next", "gain"], ["out"])]
    return graph(nodes, [port("sum", [None] * rank), port("row", [None] * rank)], ["next", "out"])


@pytest.mark.parametrize("seed", range(4))
def test_scan(tensorsan, seed):
    dice = Dice(seed)
    x, taken, given, backward, flipped = (
        dice.floats([2, 3, 4]),
        dice.axis(3),
        dice.axis(3),
        seed % 2,
        seed // 2,
    )
    axes = {"scan_input_axes": [taken], "scan_output_axes": [given]}
    directions = {"scan_input_directions": [backward], "scan_output_directions": [flipped]}
    scan = node(
        "Scan", ["start", "x"], ["last", "y"], body=summing_body(2), num_scan_inputs=1, **axes, **directions
    )
    rows = np.moveaxis(x, taken, 0)[:: 1 - 2 * backward]
    weights = [weight("start", np.zeros_like(rows[0])), weight("gain", np.float32(2))]
    outputs = tensorsan.run(model([scan], [port("x", list("abc"))], ["last", "y"], weights), {"x": x})
    np.testing.assert_allclose(outputs["last"], rows.sum(0), atol=1e-5)
    np.testing.assert_allclose(
        outputs["y"], np.moveaxis(2 * rows.cumsum(0)[:: 1 - 2 * flipped], 0, given), atol=1e-5
    )


def test_scan_of_opset_8_takes_a_length_for_each_sample(tensorsan):
    scan = node(
        "Scan",
        ["lengths", "start", "x"],
        ["last", "y"],
        body=summing_body(1),
        num_scan_inputs=1,
        directions=[1],
    )
    weights = [weight("lengths", ints([2, 4])), weight("start", values(2, 3)), weight("gain", np.float32(2))]
    source, feeds = (
        model([scan], [port("x", [2, 4, 3])], ["last", "y"], weights, opset=8),
        {"x": values(2, 4, 3)},
    )
    for actual, expected in zip(tensorsan.run(source, feeds).values(), on_peer(source, feeds), strict=True):
        assert_same(actual, expected)


def alone(made, opset=29):
    return helper.make_model(made.graph, opset_imports=[helper.make_opsetid("", opset)]), {
        port.name: value for port, value in zip(made.graph.input, made.inputs, strict=True)
    }


IMAGE = values(1, 1, 2, 2)


@pytest.mark.parametrize(
    "made",
    [
        case("MaxUnpool", IMAGE, ints([[[[0, 1], [2, 99]]]]), kernel_shape=[2, 2]),
        case("RoiAlign", IMAGE, values(1, 4), ints([99])),
        case("MaxRoiPool", IMAGE, np.float32([[99, 0, 0, 1, 1]]), pooled_shape=[1, 1]),
        case("TensorScatter", IMAGE, IMAGE, ints([99])),
        case("GroupedMatMul", values(1, 2), values(3, 2, 2), ints([[0, 99]])),
        case("SoftmaxCrossEntropyLoss", values(2, 3), ints([0, 99])),
        case("RotaryEmbedding", IMAGE, values(4, 1), values(4, 1), ints([[0, 99]])),
    ],
    ids=lambda made: made.graph.name,
)
def test_a_bad_index_is_a_finding(tensorsan, made):
    report = tensorsan.check(*alone(made))
    assert {finding["kind"] for finding in report.errors} == {"out-of-bounds"}
    assert "99" in report.text


@pytest.mark.parametrize(
    "made",
    [
        case("GridSample", IMAGE, values(1, 2, 2, 2), mode="nearest"),
        case("RoiAlign", IMAGE, values(1, 4), ints([0])),
        case("DeformConv", IMAGE, IMAGE, values(1, 8, 1, 1)),
        case("STFT", values(1, 6, 1), ints(2), values(3)),
        case("Det", values(3, 3)),
        case("LogCumSumExp", values(5)),
        case("Attention", IMAGE, IMAGE, IMAGE, values(2, 2)),
    ],
    ids=lambda made: made.graph.name,
)
def test_a_nan_is_followed_through_and_blamed_on_its_source(tensorsan, made):
    source, feeds = alone(made)
    name = [name for name, value in feeds.items() if value.dtype == np.float32][-1]
    source.graph.node[0].input[list(source.graph.node[0].input).index(name)] = "root"
    source.graph.node.insert(0, node("Sqrt", [name], ["root"], name="culprit"))
    feeds[name] = np.abs(feeds[name])
    feeds[name].flat[0] = -1
    report = tensorsan.check(source, feeds)
    assert [(finding["kind"], finding["node"]) for finding in report.errors] == [("nan", "culprit")]


@pytest.mark.parametrize(
    ("made", "phrase"),
    [
        (case("Attention", values(1, 2, 6), values(1, 2, 6), values(1, 2, 6)), "q_num_heads"),
        (case("Attention", values(1, 3, 2, 2), values(1, 2, 2, 2), values(1, 2, 2, 2)), "cannot share"),
        (case("Attention", IMAGE, IMAGE, IMAGE, values(3, 2)), "mask"),
        (case("Attention", IMAGE, IMAGE, IMAGE, None, IMAGE), "go together"),
        (case("Attention", IMAGE, IMAGE, IMAGE, causal=1), "'causal' is not known"),
        (case("RotaryEmbedding", IMAGE, values(1, 2, 3), values(1, 2, 3)), "an entry for each"),
        (case("SwiGLU", values(2, 2), values(2)), "must have the shape"),
        (case("DFT", values(4, 3)), "1 or 2"),
        (case("DFT", values(4, 1), ints(0)), "positive"),
        (case("DFT", values(4, 1), ints(2**40)), "memory"),
        (case("STFT", values(1, 4, 1), ints(1), None, ints(5)), "does not fit"),
        (
            case("MelWeightMatrix", ints(4), ints(16), ints(100), np.float32(0), np.float32(900)),
            "outside the spectrum",
        ),
        (case("GridSample", IMAGE, values(1, 2, 2, 3)), "the grid"),
        (case("Col2Im", values(1, 4, 3), ints([3, 3]), ints([2, 2])), "the columns"),
        (case("DeformConv", IMAGE, IMAGE, values(1, 2, 1, 1)), "the offsets"),
        (case("NonMaxSuppression", values(1, 3, 4), values(1, 1, 2)), "the boxes"),
        (case("Det", values(2, 3)), "not square"),
        (case("BitCast", values(2), to=TensorProto.INT64), "cannot be read as"),
        (case("Pack", np.uint8([9]), bits=3), "not below 8"),
        (case("Pack", np.uint8([1]), radix=3, group_size=2**40), "63 bits"),
        (case("Scan", values(2), body=summing_body(0), num_scan_inputs=2), "num_scan_inputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.graph.name,
)
def test_what_does_not_fit_is_named(tensorsan, made, phrase):
    source, feeds = alone(made)
    result = tensorsan.raw("run", tensorsan.save(source), *tensorsan.input_flags(feeds))
    assert result.returncode != 0
    assert phrase in result.stdout + result.stderr


def test_bit_cast_keeps_every_float16(tensorsan):
    bits = np.arange(2**16, dtype=np.uint16)
    assert_same(
        tensorsan.run(*alone(case("BitCast", bits.view(np.float16), to=TensorProto.UINT16)))["y0"], bits
    )
    assert not tensorsan.check(*alone(case("BitCast", np.float16([1, 2]), to=TensorProto.INT16))).findings
