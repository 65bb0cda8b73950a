"""Each fault is named once, where it is born, and its healthy twin is left alone.

Models are in ONNX's text syntax. Its nodes have no names, so a finding goes by the node's first output.
"""

import json
import os
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

NAN, INF = float("nan"), float("inf")
FP16, BF16 = ("--as", "fp16"), ("--as", "bf16")


def f32(values):
    return np.asarray(values, np.float32)


def i64(values):
    return np.asarray(values, np.int64)


def i32(values):
    return np.asarray(values, np.int32)


def build(body, feeds, weights=None, declared=None):
    """A model from its nodes. Its output is `y`, of any type and shape unless `declared` says otherwise."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 20]> m () => (float[] y) {{ {body} }}'
    )
    for name, value in feeds.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        shape = (declared or {}).get(name, value.shape)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, (declared or {}).get("y")))
    model.graph.initializer.extend(numpy_helper.from_array(v, n) for n, v in (weights or {}).items())
    return model


def case(name, body, feeds, errors, notes=None, *, weights=None, flags=(), declared=None):
    """`errors` and `notes` are strings such as "nan@root inf@e". Notes are compared only if given."""
    return pytest.param(build(body, feeds, weights, declared), feeds, flags, errors, notes, id=name)


X = {"x": f32([4, -1, 9])}
ZERO = {"zero": f32(0)}
ONE = {"one": f32(1)}
TABLE = {"table": f32([[1, 2], [3, 4], [5, 6]])}
RMS = "sq = Mul(x, x) m = ReduceMean(sq, last) e = Add(m, eps) r = Sqrt(e)"
RMS_WEIGHTS = {"last": i64([-1]), "eps": f32(1e-4)}
LOWEST = np.finfo(np.float32).min
QDQ = "q = QuantizeLinear(x, scale, point) y = DequantizeLinear(q, scale, point)"
RAMP = f32(np.linspace(-1, 1, 32))

NAN_CASES = [
    case("born_once", "r = Sqrt(x) s = Log(r) y = Softmax(s)", X, "nan@r", ""),
    case("two_causes", "a = Sqrt(x) n = Neg(x) b = Log(n) y = Add(a, b)", X, "nan@a nan@b"),
    case("through_a_comparison", "r = Sqrt(x) y = Greater(r, zero)", X, "nan@r", weights=ZERO),
    case("through_argmax", "r = Sqrt(x) y = ArgMax(r)", X, "nan@r"),
    case("through_relu_and_max", "r = Sqrt(x) a = Relu(r) y = ReduceMax(a)", X, "nan@r"),
    case("through_a_cast_and_a_sum", "r = Sqrt(x) c = Cast<to=7>(r) y = ReduceMin(c)", X, "nan@r"),
    case("becomes_an_index", "r = Sqrt(x) c = Cast<to=7>(r) y = Gather(x, c)", {"x": f32([1, -1])}, "nan@r"),
    case("sliced_away", "r = Sqrt(x) y = Gather(r, ends)", X, "", "nan@r", weights={"ends": i64([0, 2])}),
    case("tested", "r = Sqrt(x) n = IsNaN(r) y = Where(n, zero, r)", X, "", "nan@r", weights=ZERO),
    case("tested_by_equality", "r = Sqrt(x) n = Equal(r, r) y = Where(n, r, zero)", X, "", weights=ZERO),
    case(
        "guarded_by_and",
        "r = Sqrt(x) p = Greater(x, zero) b = Greater(r, zero) y = And(p, b)",
        X,
        "",
        weights=ZERO,
    ),
    case("zero_does_not_cancel_it", "r = Sqrt(x) y = Mul(r, zero)", X, "nan@r", weights=ZERO),
    case(
        "stays_in_its_row",
        "r = Sqrt(x) p = MatMul(r, x) y = Gather(p, first)",
        {"x": f32([[1, 2], [-1, 2]])},
        "",
        weights={"first": i64(0)},
    ),
    case(
        "batch_norm_without_variance",
        "c = Conv(x, w) n = BatchNormalization<epsilon=0.0>(c, v, v, v, none) y = Relu(n)",
        {"x": f32([[[-1, -2]]])},
        "",
        "inf@n",
        weights={"w": f32([[[1]]]), "v": f32([1]), "none": f32([0])},
    ),
    case("in_an_input", "y = Relu(x)", {"x": f32([1, NAN])}, "nan@x"),
    case("in_a_weight", "y = Less(x, w)", X, "nan@w", weights={"w": f32([1, NAN, 2])}),
    case("in_an_unread_row", "y = Gather(w, i)", {"i": i64([0])}, "", "nan@w", weights={"w": f32([1, NAN])}),
    case("while_folding", "r = Sqrt(w) y = Less(x, r)", X, "nan@r", weights={"w": f32(-1)}),
    case("stored_infinity_flows", "y = Add(x, w)", X, "", "", weights={"w": f32(-INF)}),
    case("stored_infinity_times_zero", "y = Mul(x, w)", {"x": f32([0])}, "nan@y", weights={"w": f32(-INF)}),
    case(
        "steers_a_branch",
        """r = Sqrt(x) s = ReduceSum<keepdims=0>(r) c = Greater(s, zero)
        y = If(c) <then_branch = t () => (float[] a) { a = Neg(x) },
                   else_branch = e () => (float[] b) { b = Abs(x) }>""",
        X,
        "nan@r",
        weights=ZERO,
    ),
    case(
        "in_a_loop",
        """z, y = Loop(trips, "", x)
        <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w, float[1] r)
        { d = Identity(c) w = Sub(v, one) r = Sqrt(w) }>""",
        {"x": f32([2.5])},
        "nan@r",
        weights=ONE | {"trips": i64(5)},
    ),
]

INFINITY_CASES = [
    case("reaches_an_output", "y = Exp(x)", {"x": f32([1, 100])}, "inf@y"),
    case("at_a_pole", "l = Log(x) y = Mul(l, x)", {"x": f32([1, 0])}, "inf@l"),
    case(
        "in_a_sigmoid",
        "e = Exp(x) s = Add(e, one) y = Div(one, s)",
        {"x": f32([0, 100])},
        "",
        "inf@e",
        weights=ONE,
    ),
    case("in_a_norm", RMS + " y = Div(x, r)", {"x": f32([[1, 3e19]])}, "inf@sq", weights=RMS_WEIGHTS),
    case(
        "inside_a_node",
        "y = LayerNormalization(x, w)",
        {"x": f32([[-3e19, 3e19]])},
        "inf@y",
        weights={"w": f32([1, 1])},
    ),
    case(
        "inside_an_expanded_node",
        "y = InstanceNormalization(x, w, w)",
        {"x": f32([[[-3e19, 3e19]]])},
        "inf@y",
        weights={"w": f32([1])},
    ),
    case(
        "of_two_masks",
        "both = Add(m, m) s = Add(x, both) y = Softmax(s)",
        X | {"m": f32([0, LOWEST, 0])},
        "",
        "inf@both",
    ),
    case(
        "cast_and_discarded",
        "l = Log(x) c = Cast<to=7>(l) p = Greater(x, zero) y = Where(p, c, none)",
        {"x": f32([0, 8])},
        "",
        weights=ZERO | {"none": i64(0)},
    ),
    case("cast_and_kept", "l = Log(x) y = Cast<to=7>(l)", {"x": f32([0, 8])}, "inf@l"),
    case(
        "harmless_before_a_harmful_one",
        "e = Exp(x) a = Min(e, big) b = Exp(z) y = Add(a, b)",
        {"x": f32([0, 100]), "z": f32([100, 0])},
        "inf@b",
        "inf@e",
        weights={"big": f32(1e6)},
    ),
]

NARROW_CASES = [
    case("fits", RMS + " y = Div(x, r)", {"x": f32([[1, 255]])}, "", "", weights=RMS_WEIGHTS, flags=FP16),
    case(
        "silent_zeros",
        RMS + " y = Div(x, r)",
        {"x": f32([[1, 256]])},
        "overflow@sq",
        weights=RMS_WEIGHTS,
        flags=FP16,
    ),
    case(
        "bf16_has_the_range",
        RMS + " y = Div(x, r)",
        {"x": f32([[1, 256]])},
        "",
        "",
        weights=RMS_WEIGHTS,
        flags=BF16,
    ),
    case("past_float32_too", "y = Exp(x)", {"x": f32([100])}, "overflow@y", flags=BF16),
    case("rounds_down_to_the_end", "y = Add(x, one)", {"x": f32([65504])}, "", "", weights=ONE, flags=FP16),
    case("in_an_input", "y = Neg(x)", {"x": f32([7e4])}, "overflow@x", flags=FP16),
    case(
        "in_a_sigmoid",
        "e = Exp(x) s = Add(e, one) y = Div(one, s)",
        {"x": f32([0, 20])},
        "",
        "overflow@e",
        weights=ONE,
        flags=FP16,
    ),
    case(
        "one_stretch_is_one_fault",
        "a = Mul(x, x) b = Add(a, a) c = Mul(b, b) d = Sqrt(c) y = Sqrt(d)",
        {"x": f32([300])},
        "overflow@a",
        flags=FP16,
    ),
    case(
        "one_hides_another",
        "a = Mul(x, x) b = Sqrt(a) c = Mul(b, x) y = Sqrt(c)",
        {"x": f32([300])},
        "overflow@a overflow@c",
        flags=FP16,
    ),
    case(
        "a_mask_is_clamped",
        "m = Mul(pad, low) s = Add(x, m) y = Softmax(s)",
        {"x": f32([1, -30]), "pad": f32([0, 1])},
        "",
        "overflow@low overflow@s",
        weights={"low": f32(LOWEST)},
        flags=FP16,
    ),
    case(
        "a_mask_is_not_clamped",
        "m = Mul(pad, low) s = Add(x, m) y = Softmax(s)",
        {"x": f32([1, -30]), "pad": f32([0, 1])},
        "overflow@low",
        weights={"low": f32(LOWEST)},
        flags=(*FP16, "--no-clamp"),
    ),
    case("a_clamped_weight", "y = Div(x, w)", X, "overflow@w", weights={"w": f32(1e6)}, flags=FP16),
    case("an_open_clip", "y = Clip(x, zero, w)", X, "", "", weights=ZERO | {"w": f32(-LOWEST)}, flags=FP16),
    case("a_clamped_bound", "y = Min(x, w)", X, "", "overflow@w", weights={"w": f32(1e6)}, flags=FP16),
    case(
        "epsilon_needed",
        "d = Add(x, eps) y = Div(x, d)",
        {"x": f32([0, 1])},
        "underflow@eps",
        weights={"eps": f32(1e-9)},
        flags=FP16,
    ),
    case(
        "epsilon_unneeded",
        "d = Add(x, eps) y = Div(x, d)",
        {"x": f32([2, 1])},
        "",
        "",
        weights={"eps": f32(1e-9)},
        flags=FP16,
    ),
    case(
        "epsilon_in_a_log",
        "d = Add(x, eps) y = Log(d)",
        {"x": f32([0, 1])},
        "underflow@eps",
        weights={"eps": f32(1e-9)},
        flags=FP16,
    ),
    case(
        "flushed_and_scaled_up",
        "s = Mul(x, x) a = Mul(s, k) y = Mul(a, k)",
        {"x": f32([1e-4, 1.2e-4])},
        "underflow@s",
        weights={"k": f32(1e4)},
        flags=FP16,
    ),
    case(
        "two_epsilons_that_meet",
        "u = Max(x, e) v = Max(x, f) p = Mul(u, v) y = Div(x, p)",
        {"x": f32([0, 1])},
        "underflow@e",
        weights={"e": f32(1e-8), "f": f32(1e-8)},
        flags=FP16,
    ),
    case(
        "two_that_meet",
        "p = Mul(x, x) q = Mul(z, z) s = Add(p, q) r = Sqrt(s) y = Div(x, r)",
        {"x": f32([300]), "z": f32([400])},
        "overflow@p overflow@q",
        flags=FP16,
    ),
    case(
        "a_clamped_outlier",
        "y = MatMul(x, w)",
        {"x": f32([0.3, 1])},
        "overflow@w",
        weights={"w": f32([-2e5, 1])},
        flags=FP16,
    ),
    case(
        "masked_logits",
        "m = Mul(pad, big) y = Sub(x, m)",
        X | {"pad": f32([0, 1, 0])},
        "",
        weights={"big": f32(1e9)},
        flags=FP16,
    ),
    case(
        "only_stored_in_fp16",
        "c = Cast<to=1>(w) y = Mul(x, c)",
        {"x": f32([300])},
        "overflow@y",
        weights={"w": np.float16([300])},
        flags=FP16,
    ),
    case("tiny_probabilities", "y = Softmax(x)", {"x": f32([0, -25, -18])}, "", "", flags=FP16),
    case(
        "rounding_noise",
        "a = Add(x, k) y = Sub(a, k)",
        {"x": f32([0.3, 0.7])},
        "",
        "",
        weights={"k": f32(1024)},
        flags=FP16,
    ),
    case("declared", "s = Mul(x, x) y = Sqrt(s)", {"x": np.float16([2, 300])}, "overflow@s"),
    case("declared_cast", "h = Cast<to=10>(x) y = Cast<to=1>(h)", {"x": f32([1e5])}, "overflow@h"),
    case(
        "declared_float32_stretch",
        "w = Cast<to=1>(x) s = Mul(w, w) r = Sqrt(s) y = Cast<to=10>(r)",
        {"x": np.float16([2, 300])},
        "",
        "",
        flags=FP16,
    ),
    case(
        "declared_underflow",
        "s = Mul(x, x) r = Sqrt(s) y = Div(x, r)",
        {"x": np.float16([1, 1e-4])},
        "underflow@s",
    ),
    case(
        "in_a_loop",
        """y = Loop(trips, "", x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w)
        { d = Identity(c) w = Mul(v, ten) }>""",
        {"x": f32([1])},
        "overflow@w",
        weights={"trips": i64(6), "ten": f32(10)},
        flags=FP16,
    ),
]

INTEGER_CASES = [
    case("int32_product", "y = Mul(x, x)", {"x": i32([3, 50000])}, "int-overflow@y"),
    case("int64_product", "p = Mul(x, x) y = Add(p, x)", {"x": i64([2**40])}, "int-overflow@p"),
    case("int64_at_its_end", "y = Add(x, z)", {"x": i64([2**63 - 2]), "z": i64([1])}, "", ""),
    case("int32_sum", "y = ReduceSum(x)", {"x": i32([2**30] * 2)}, "int-overflow@y"),
    case("lowest_negated", "y = Abs(x)", {"x": i32([-(2**31)])}, "int-overflow@y"),
    case("pixels", "y = Sub(x, z)", {"x": np.uint8([3]), "z": np.uint8([5])}, "int-overflow@y"),
    case("wrap_undone", "s = Add(x, x) y = Sub(s, x)", {"x": i32([2**30 + 5])}, "", "int-overflow@s"),
    case(
        "wrap_masked", "p = Mul(x, x) y = BitwiseAnd(p, m)", {"x": i32([50001])}, "", weights={"m": i32(255)}
    ),
    case("random_generator", "p = Mul(x, x) y = Cast<to=6>(p)", {"x": np.uint32([4e9])}, "", ""),
    case("narrowing_cast", "y = Cast<to=6>(x)", {"x": i64([2**33])}, "int-overflow@y"),
    case("float_to_byte", "y = Cast<to=2>(x)", {"x": f32([300])}, "int-overflow@y"),
    case("float_past_int64", "y = Cast<to=7>(x)", {"x": f32([1e30])}, "int-overflow@y"),
    case(
        "wrapped_index",
        "i = Mul(x, x) y = Gather(table, i)",
        {"x": i32([50000])},
        "int-overflow@i",
        weights=TABLE,
    ),
    case("zero_divisor", "q = Div(x, x) y = Mod(x, q)", {"x": i64([0, 2])}, "div-zero@q"),
    case(
        "index_is_not_followed_by_nan",
        "g = Gather(table, i) y = Div(g, g)",
        {"i": i64([0, 3])},
        "out-of-bounds@g",
        "",
        weights=TABLE,
    ),
    case("negative_index", "y = Gather(table, i)", {"i": i64([-3])}, "", "", weights=TABLE),
    case(
        "gather_elements",
        "y = GatherElements(table, i)",
        {"i": i64([[0, -4]])},
        "out-of-bounds@y",
        weights=TABLE,
    ),
    case("gather_nd", "y = GatherND(table, i)", {"i": i64([[0, 2]])}, "out-of-bounds@y", weights=TABLE),
    case("scatter_elements", "y = ScatterElements(x, i, x)", X | {"i": i64([0, 1, 3])}, "out-of-bounds@y"),
    case("scatter_nd", "y = ScatterND(x, i, x)", X | {"i": i64([[0], [1], [3]])}, "out-of-bounds@y"),
    case("race", "y = ScatterElements(x, i, x)", X | {"i": i64([2, 1, 2])}, "race@y"),
    case("race_nd", "y = ScatterND(x, i, x)", X | {"i": i64([[2], [1], [-1]])}, "race@y"),
    case("equal_updates", "y = ScatterElements(x, i, x)", {"x": f32([7, 1, 7]), "i": i64([2, 1, 2])}, "", ""),
    case("added_updates", 'y = ScatterElements<reduction="add">(x, i, x)', X | {"i": i64([2, 1, 2])}, "", ""),
    case(
        "race_in_a_spare_slot",
        "s = ScatterElements(x, i, x) y = Gather(s, kept)",
        X | {"i": i64([2, 1, 2])},
        "",
        "race@s",
        weights={"kept": i64([0, 1])},
    ),
]


def quantizer(name, x, scale, point, errors, notes=None):
    return case(name, QDQ, {"x": f32(x)}, errors, notes, weights={"scale": f32(scale), "point": point})


QUANTIZER_CASES = [
    quantizer("calibrated", RAMP, 1 / 127, np.int8(0), "", ""),
    quantizer("clips", RAMP * 3, 1 / 127, np.int8(0), "saturation@q"),
    quantizer("clips_a_little", RAMP * 1.005, 1 / 32767, np.int16(0), "", "saturation@q"),
    quantizer("stands_for_relu", RAMP, 1 / 255, np.uint8(0), "", ""),
    quantizer("stands_for_relu6", RAMP * 9, 6 / 255, np.int8(-128), "", ""),
    quantizer("scale_of_zero", RAMP, 0, np.int8(0), "saturation@q"),
    case(
        "clips_before_its_twin",
        "p = QuantizeLinear(z, scale, point) x = DequantizeLinear(p, scale, point) " + QDQ,
        {"z": RAMP * 3},
        "saturation@p",
        weights={"scale": f32(1 / 127), "point": np.int8(0)},
    ),
    quantizer("collapses", RAMP, 100, np.int8(0), "saturation@q"),
    case(
        "scaled_by_a_mask",
        "q = QuantizeLinear(x, scale, point) d = DequantizeLinear(q, scale, point) y = Softmax(d)",
        {"x": f32([*RAMP[::4] * 3, *[-1e4] * 99])},
        "saturation@q",
        weights={"scale": f32(1e4 / 255), "point": np.uint8(255)},
    ),
]

BATCH = {"x": f32(np.ones((2, 3)))}
TRACED = {"traced": i64([1, -1])}
SHAPE_CASES = [
    case("no_broadcast", "y = Add(x, z)", BATCH | {"z": f32([1, 2])}, "shape@y", declared={"z": ["n"]}),
    case(
        "baked_batch_fails_later",
        "r = Reshape(x, traced) y = MatMul(r, table)",
        BATCH,
        "shape@r",
        weights=TRACED | TABLE,
        declared={"x": ["n", 3]},
    ),
    case(
        "baked_batch_runs",
        "r = Reshape(x, traced) y = Relu(r)",
        BATCH,
        "shape@r",
        weights=TRACED,
        declared={"x": ["n", 3], "y": ["n", "m"]},
    ),
    case(
        "flattening_is_meant",
        "y = Reshape(x, traced)",
        BATCH,
        "",
        "",
        weights=TRACED,
        declared={"x": ["n", 3], "y": [1, "m"]},
    ),
    case(
        "baked_among_computed_sizes",
        "s = Shape<start=1>(x) t = Concat<axis=0>(traced, s) r = Reshape(x, t) y = Relu(r)",
        BATCH,
        "shape@r",
        weights=TRACED,
        declared={"x": ["n", "m"], "y": ["n", 1, "m"]},
    ),
    case("fixed_size_differs", "y = Relu(x)", BATCH, "shape@y", declared={"y": [2, 4]}),
    case(
        "only_a_name_differs",
        "y = Transpose(x)",
        BATCH,
        "",
        "shape@y",
        declared={"x": ["n", "m"], "y": ["n", "m"]},
    ),
]


def spell(findings, severity):
    return " ".join(f"{f['kind']}@{f['node']}" for f in findings if f["severity"] == severity)


@pytest.mark.parametrize(
    ("model", "feeds", "flags", "errors", "notes"),
    NAN_CASES + INFINITY_CASES + NARROW_CASES + INTEGER_CASES + QUANTIZER_CASES + SHAPE_CASES,
)
def test_findings(tensorsan, model, feeds, flags, errors, notes):
    report = tensorsan.check(model, feeds, *flags)
    assert (spell(report.findings, "error"), report.status) == (errors, 1 if errors else 0), report.text
    assert notes is None or spell(report.findings, "note") == notes, report.text


def test_the_index_is_in_the_users_layout(tensorsan):
    image = np.ones((1, 2, 3, 4), np.float32)
    image[0, 1, 2, 0] = -9
    feeds = {"x": image}
    weights = {"w": f32(np.eye(2).reshape(2, 2, 1, 1))}
    [error] = tensorsan.check(
        build("c = Conv(x, w) r = Sqrt(c) y = Conv(r, w)", feeds, weights), feeds
    ).errors
    assert (error["node"], error["index"], error["count"], error["outputs"]) == ("r", [0, 1, 2, 0], 1, ["y"])


def test_a_bad_index_is_traced_to_the_input(tensorsan):
    feeds = {"ids": i32([[0, 1], [7, 2]])}
    model = build("t = Transpose(ids) c = Cast<to=7>(t) y = Gather(table, c)", feeds, TABLE)
    report = tensorsan.check(model, feeds)
    assert (report.errors[0]["index"], report.errors[0]["value"]) == ([0, 1], 7)
    assert "input 'ids' holds 7 at [1, 0]" in report.text
    stopped = tensorsan.raw("run", tensorsan.save(model), *tensorsan.input_flags(feeds))
    assert (stopped.returncode, "error[out-of-bounds]" in stopped.stderr) == (1, True)


@pytest.mark.parametrize("seed", range(20))
def test_fp16_overflow_is_where_numpy_meets_it(tensorsan, seed):
    """A chain of products and sums, which float16 NumPy evaluates with the same rounding."""
    random = np.random.default_rng(seed)
    x = random.uniform(1, 4, 16).astype(np.float32)
    weights = {f"w{i}": random.uniform(1, 6, 16).astype(np.float32) for i in range(16)}
    value, first, nodes = x.astype(np.float16), None, ["v0 = Identity(x)"]
    for i, weight in enumerate(weights.values()):
        op, apply = [("Mul", np.multiply), ("Add", np.add)][random.integers(2)]
        nodes.append(f"v{i + 1} = {op}(v{i}, w{i})")
        with np.errstate(over="ignore"):
            value = apply(value, weight.astype(np.float16))
        if first is None and np.isinf(value).any():
            first = (f"v{i + 1}", [int(np.isinf(value).argmax())])
    model = build(" ".join([*nodes, "y = Identity(v16)"]), {"x": x}, weights)
    errors = tensorsan.check(model, {"x": x}, *FP16).errors
    assert [(error["node"], error["index"]) for error in errors] == ([first] if first else [])


def test_a_harmless_alarm_is_muted_in_a_long_run(tensorsan, tmp_path):
    model = tensorsan.save(build("r = Sqrt(x) n = IsNaN(r) y = Where(n, zero, r)", X, ZERO))
    path = tmp_path / "bench.json"
    tensorsan.raw("bench", model, *tensorsan.input_flags(X), "--check", "--runs", 2500, "--json", path)
    assert json.loads(path.read_text())["diagnosed_runs"] == 2


@pytest.mark.parametrize("flags", [(), BF16])
def test_memory_follows_the_live_tensors(tensorsan, flags):
    """The 200 tensors of this chain have 800 MiB between them."""
    feeds = {"v0": np.full(2**20, -1, np.float32)}
    body = " ".join(f"v{i + 1} = Mul(v{i}, one)" for i in range(200)) + " y = Sqrt(v200)"
    command = [
        tensorsan.path,
        "check",
        tensorsan.save(build(body, feeds, ONE)),
        *tensorsan.input_flags(feeds),
        *flags,
    ]
    # A child's peak starts from its parent's, so a small process stands between.
    script = """import resource, subprocess, sys
subprocess.run(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    environment = os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=16"}
    idle, lines = (
        subprocess.check_output(
            [sys.executable, "-c", script, *words], env=environment, text=True
        ).splitlines()
        for words in ([tensorsan.path, "--version"], command)
    )
    assert lines[-2].startswith("1 error")
    assert int(lines[-1]) - int(idle[-1]) < 150 * 1024  # The program itself is large under ASan.
