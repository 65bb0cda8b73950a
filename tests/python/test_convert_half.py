"""`convert --to fp16|bf16`. Each conversion here must also pass all of half_checks.convert."""

import numpy as np
import pytest
from half_checks import assert_close, convert
from onnx import TensorProto, numpy_helper

from tools.half.faults import FAULTS, LAST_AXIS, LOWEST, attention, rms_norm, with_outlier
from tools.half.sketch import Sketch, port
from tools.stepwise import Evaluator


def convert_fault(tensorsan, name, *flags, **options):
    s = Sketch()
    return convert(tensorsan, FAULTS[name](s), s.feeds, *flags, **options)


def assert_works_on(converted, original, feeds):
    """In true 16 bits, on inputs that the conversion has not seen."""
    evaluator = Evaluator(converted.path.parent)
    assert_close(evaluator.run(converted.model, feeds).outputs, evaluator.run(original, feeds).outputs, 0.01)


def reasons(converted):
    return " ".join(kept["reason"] for kept in converted.report["kept"])


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_repaired(tensorsan, name):
    s = Sketch()
    model = FAULTS[name](s)
    assert tensorsan.check(model, s.feeds, "--as", "fp16", "--no-clamp").errors
    convert(tensorsan, model, s.feeds)


@pytest.mark.parametrize("name", FAULTS)
def test_bf16_has_the_range_for_it(tensorsan, name):
    converted = convert_fault(tensorsan, name, to="bf16")
    assert "ends at" not in reasons(converted)


def test_a_healthy_model_has_casts_only_at_its_ends(tensorsan):
    s = Sketch()
    model = s.model(s.dense("y", rms_norm(s, s.dense("hidden", s.input("x", s.normal(4, 32))))))
    converted = convert(tensorsan, model, s.feeds)
    assert (converted.wide, len(converted.casts), converted.narrow_share) == (set(), 2, 1)
    assert converted.report["kept"] == converted.report["clamps"] == []

    narrow = convert(tensorsan, model, s.feeds, "--narrow-io")
    assert narrow.casts == []
    ports = (*narrow.model.graph.input, *narrow.model.graph.output)
    assert {port.type.tensor_type.elem_type for port in ports} == {TensorProto.FLOAT16}


@pytest.mark.parametrize("name", ["square_in_rms_norm", "square_between_casts"])
def test_a_stretch_has_one_cast_at_each_end(tensorsan, name):
    converted = convert_fault(tensorsan, name)
    assert converted.wide == {"square", "mean", "guarded", "root"}
    assert len(converted.casts) == converted.report["nodes"]["casts"] == 4
    [kept] = converted.report["kept"]
    assert [entry["node"] for entry in kept["nodes"]] == ["square", "mean", "guarded", "root"]
    assert "'square' reaches" in kept["reason"] and kept["reason"] in converted.text


def test_a_light_node_joins_two_stretches_and_a_product_does_not(tensorsan):
    def convert_with(between):
        s = Sketch()
        x = s.dense("hidden", s.input("x", s.normal(4, 32)))
        x = between(s, s.op("Div", "back", s.op("Mul", "out", x, 5e4), 5e4))
        x = s.op("Div", "back_again", s.op("Mul", "out_again", x, 5e4), 5e4)
        return convert(tensorsan, s.model(s.dense("y", x)), s.feeds)

    joined = convert_with(lambda s, x: s.op("Relu", "between", x))
    assert "between" in joined.wide and len(joined.casts) == 4
    parted = convert_with(lambda s, x: s.dense("between", x))
    assert "between" not in parted.wide and len(parted.casts) == 6


def test_a_float32_product_still_stores_its_weight_narrow(tensorsan):
    converted = convert_fault(tensorsan, "large_residual_stream")
    assert converted.wide == {"down", "stream", "norm"}
    assert converted.narrow_share > 0.98


def test_a_weight_beyond_the_range_is_kept_and_not_clamped(tensorsan):
    converted = convert_fault(tensorsan, "weight_beyond_the_range")
    assert converted.wide == {"large"} and converted.report["clamps"] == []


def test_a_branch_is_converted_and_one_that_no_sample_takes_stays_wide(tensorsan):
    s = Sketch()
    model = FAULTS["square_in_a_branch"](s)
    converted = convert(tensorsan, model, s.feeds)
    assert converted.wide == {"square", "mean", "guarded", "root"}
    assert "no sample reaches it" in reasons(converted)
    assert_works_on(converted, model, s.feeds | {"normalize": np.array(False)})


def test_a_loop_carries_its_state_without_casts(tensorsan):
    converted = convert_fault(tensorsan, "growth_in_a_loop")
    [loop] = (node for node in converted.nodes if node.op_type == "Loop")
    assert "Cast" not in {node.op_type for node in loop.attribute[0].g.node}
    assert "grown" in converted.wide and not {"hidden", "y"} & converted.wide


def test_a_healthy_loop_is_narrow_with_what_it_captures(tensorsan):
    s, body = Sketch(), Sketch(1)
    hidden = s.dense("hidden", s.input("x", s.normal(4, 32)))
    mixed = body.op("Tanh", "next", body.op("Add", "sum", body.dense("mixed", "state"), hidden))
    ports = [port("trip", np.int64, []), port("going", bool, []), port("state", np.float32, ["rows", 32])]
    graph = body.graph(ports, [body.op("Identity", "again", "going"), mixed])
    last = s.op("Loop", "last", np.array(3), np.array(True), hidden, body=graph)
    converted = convert(tensorsan, s.model(s.op("Reshape", "y", last, np.array([-1, 32]))), s.feeds)
    assert converted.wide == set() and len(converted.casts) == 2


def test_every_sample_counts(tensorsan, tmp_path):
    s = Sketch()
    model = FAULTS["square_in_rms_norm"](s)
    (tmp_path / "data").mkdir()
    for i in range(40):
        np.savez(tmp_path / "data" / f"{i:02}.npz", x=s.feeds["x"] if i == 0 else s.normal(4, 32))
    path = tmp_path / "out.onnx"
    result = tensorsan.raw(
        "convert", tensorsan.save(model), "--to=fp16", "--data", tmp_path / "data", "-o", path
    )
    assert result.returncode == 0, result.stderr
    assert tensorsan.check(path, s.feeds).errors == []


def test_a_value_near_the_end_of_the_range_gets_room_to_grow(tensorsan):
    s = Sketch()
    model = s.model(s.dense("y", rms_norm(s, with_outlier(s, 200))))
    assert_works_on(convert(tensorsan, model, s.feeds), model, {"x": s.feeds["x"] * 3})


def test_an_epsilon_guards_against_a_row_that_the_sample_lacks(tensorsan):
    s = Sketch()
    model = FAULTS["epsilon_of_a_zero_row"](s)
    converted = convert(tensorsan, model, {"x": s.normal(4, 32)})
    [clamp] = converted.report["clamps"]
    assert (clamp["from"], clamp["to"]) == (pytest.approx(1e-12), 2**-24)
    assert_works_on(converted, model, s.feeds)


def test_a_model_that_overflows_in_its_own_fp16_is_repaired(tensorsan):
    s = Sketch()
    x = s.op("Cast", "half", with_outlier(s), to=TensorProto.FLOAT16)
    mean = s.op("ReduceMean", "mean", s.op("Mul", "square", x, x), LAST_AXIS)
    model = s.model(s.op("Div", "y", x, s.op("Sqrt", "root", mean)))
    assert tensorsan.check(model, s.feeds).errors
    sample = s.feeds["x"]
    expected = {"y": sample / np.sqrt((sample**2).mean(-1, keepdims=True))}
    assert "square" in convert(tensorsan, model, s.feeds, expected=expected).wide


def test_converting_twice_changes_no_types(tensorsan):
    s = Sketch()
    once = convert(tensorsan, FAULTS["square_in_rms_norm"](s), s.feeds)
    twice = convert(tensorsan, once.path, s.feeds)
    assert (twice.wide, len(twice.casts)) == (once.wide, len(once.casts))


def test_a_cast_from_integers_goes_straight_to_fp16(tensorsan):
    s = Sketch()
    pixels = s.input("pixels", np.arange(128, dtype=np.uint8).reshape(4, 32))
    model = s.model(s.dense("y", s.op("Div", "x", s.op("Cast", "floats", pixels, to=TensorProto.FLOAT), 255)))
    converted = convert(tensorsan, model, s.feeds)
    assert converted.types["floats"] == np.float16 and len(converted.casts) == 2


def test_positions_stay_exact_beyond_those_of_the_sample(tensorsan):
    s = Sketch()
    positions = s.op("Cast", "floats", s.input("positions", np.arange(4).reshape(4, 1)), to=TensorProto.FLOAT)
    angles = s.op("Mul", "angles", positions, np.geomspace(1, 1e-3, 32, dtype=np.float32))
    model = s.model(s.dense("y", s.op("Cos", "waves", angles)))
    converted = convert(tensorsan, model, s.feeds)
    assert_works_on(converted, model, {"positions": s.feeds["positions"] + 5001})


def test_the_scales_of_a_resize_stay_float32(tensorsan):
    s = Sketch()
    image = s.op("Conv", "conv", s.input("x", s.normal(1, 3, 5, 5)), s.normal(4, 3, 3, 3))
    model = s.model(s.op("Resize", "y", image, "", np.array([1, 1, 2, 2], np.float32), mode="linear"))
    assert convert(tensorsan, model, s.feeds).wide == set()


def test_a_weight_that_is_also_an_input_can_still_be_replaced(tensorsan):
    s = Sketch()
    gain = s.input(s.weight("gain", s.normal(32)), s.normal(32))
    convert(
        tensorsan, s.model(s.op("Mul", "y", s.dense("hidden", s.input("x", s.normal(4, 32))), gain)), s.feeds
    )


def test_a_port_that_fp16_cannot_hold_stays_float32(tensorsan):
    s = Sketch()
    model = s.model(s.op("Mul", "y", s.dense("hidden", s.input("x", s.normal(4, 32))), 1e5))
    graph = convert(tensorsan, model, s.feeds, "--narrow-io").model.graph
    types = [port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)]
    assert types == [TensorProto.FLOAT16, TensorProto.FLOAT]


@pytest.mark.parametrize("to", ["fp16", "bf16"])
@pytest.mark.parametrize("ranked", [True, False])
@pytest.mark.parametrize(("op", "operands"), [("Pow", [2]), ("Sin", []), ("CumSum", [np.array(1)])])
def test_the_opset_rises_to_one_that_has_the_type(tensorsan, op, operands, ranked, to):
    s = Sketch(opset=11)
    hidden = s.dense("hidden", s.input("x", s.normal(4, 32)))
    result = s.op(op, "result", hidden if ranked else s.op("Squeeze", "unranked", hidden), *operands)
    model = s.model(s.op("Reshape", "y", result, np.array([-1, 32])))
    assert convert(tensorsan, model, s.feeds, to=to).wide == set()


def padding_mask(s, value, is_token=(1, 1, 1, 1, 0, 0)):
    return s.op("Where", "padding", s.input("mask", np.array(is_token, bool)), 0, s.weight("low", value))


def causal_mask(s, value):
    return s.weight("causal", np.triu(np.full((6, 6), value, np.float32), 1))


@pytest.mark.parametrize("value", [LOWEST, -1e9, -1e5])
def test_a_mask_is_clamped_and_reported(tensorsan, value):
    s = Sketch()
    converted = convert(tensorsan, attention(s, padding_mask(s, value)), s.feeds)
    [clamp] = converted.report["clamps"]
    assert (clamp["node"], clamp["from"], clamp["count"]) == ("low", pytest.approx(value), 1)
    [stored] = (weight for weight in converted.model.graph.initializer if weight.name == "low")
    assert -65504 < clamp["to"] == numpy_helper.to_array(stored) < -1e4
    assert converted.wide == set() and "'low'" in converted.text


def test_an_infinite_mask_needs_no_clamp(tensorsan):
    s = Sketch()
    converted = convert(tensorsan, attention(s, padding_mask(s, -np.inf)), s.feeds)
    assert converted.wide == set() and converted.report["clamps"] == []


def test_two_masks_add_up_without_overflow_though_the_sample_has_no_padding(tensorsan):
    s = Sketch()
    model = attention(s, causal_mask(s, -1e9), padding_mask(s, -1e9, [1] * 6))
    converted = convert(tensorsan, model, s.feeds)
    assert {(clamp["node"], clamp["count"]) for clamp in converted.report["clamps"]} == {
        ("causal", 15),
        ("low", 1),
    }
    padded = s.feeds | {"mask": np.arange(6) < 2}
    assert Evaluator(converted.path.parent).run(converted.model, padded).non_finite == {}
    assert_works_on(converted, model, padded)


def test_a_row_that_is_wholly_masked_keeps_its_result(tensorsan):
    s = Sketch()
    converted = convert(tensorsan, attention(s, padding_mask(s, LOWEST, [0] * 6)), s.feeds)
    assert converted.report["clamps"] == [] and "with_padding" in converted.wide


def test_a_large_constant_that_is_no_mask_is_not_clamped(tensorsan):
    s = Sketch()
    marked = s.op("Where", "marked", s.input("mask", np.ones(32, bool)), s.input("x", s.normal(4, 32)), 1e6)
    model = s.model(s.dense("y", s.op("Log", "logs", s.op("Add", "above", s.op("Abs", "sizes", marked), 1))))
    converted = convert(tensorsan, model, s.feeds)
    assert converted.report["clamps"] == []
    assert_works_on(converted, model, s.feeds | {"mask": np.arange(32) % 2 == 0})


def test_a_tight_tolerance_sends_nodes_back(tensorsan):
    s = Sketch()
    hidden = s.dense("hidden", s.input("x", s.normal(4, 32)))
    rounded = s.op("Sub", "lowered", s.op("Add", "raised", hidden, 1000), 1000)
    converted = convert(tensorsan, s.model(s.dense("y", rounded)), s.feeds)
    assert converted.wide == {"raised", "lowered"}
    assert {kept["cause"] for kept in converted.report["kept"]} == {"accuracy"}


def test_nothing_is_written_if_the_tolerance_cannot_hold(tensorsan, tmp_path):
    s = Sketch()
    source, path = tensorsan.save(FAULTS["square_in_rms_norm"](s)), tmp_path / "out.onnx"
    inputs = tensorsan.input_flags(s.feeds)
    result = tensorsan.raw("convert", source, "--to=fp16", *inputs, "--tolerance=1e-6", "-o", path)
    assert result.returncode == 1 and "nothing was written" in result.stderr and not path.exists()


def test_a_tolerance_that_only_float32_meets_is_no_conversion(tensorsan, tmp_path):
    s = Sketch()
    hidden = s.op("Relu", "active", s.dense("hidden", s.input("x", s.normal(4, 32))))
    source, path = tensorsan.save(s.model(s.dense("y", hidden))), tmp_path / "out.onnx"
    inputs = tensorsan.input_flags(s.feeds)
    result = tensorsan.raw("convert", source, "--to=fp16", *inputs, "--tolerance=1e-6", "-o", path)
    assert result.returncode == 1 and "above the tolerance" in result.stderr and not path.exists()


def test_stretches_that_touch_give_all_their_reasons(tensorsan):
    s = Sketch()
    places = s.op("Cast", "places", s.input("steps", np.arange(32)), to=TensorProto.FLOAT)
    large = s.op("Mul", "large", s.op("Sin", "wave", places), s.input("x", s.normal(4, 32) * 1e5))
    converted = convert(tensorsan, s.model(s.dense("y", s.op("Div", "small", large, 1e5))), s.feeds)
    [kept] = converted.report["kept"]
    assert "positions" in kept["reason"] and kept["reason"].count("fp16 ends at") == 1


def test_a_finding_points_to_convert(tensorsan):
    for name in ("square_in_rms_norm", "epsilon_of_a_zero_row"):
        s = Sketch()
        [error] = tensorsan.check(FAULTS[name](s), s.feeds, "--as", "fp16").errors
        assert "tensorsan convert --to fp16" in error["help"]


def random_model(seed):
    """Values of any size, with casts, branches and loops. Each step keeps the error near that of rounding."""
    random = np.random.default_rng(seed)
    serial = iter(range(10**6))

    def grow(s, values, count, depth):
        for _ in range(count):
            name, x, other = f"n{next(serial)}", values[-1], str(random.choice(values))
            match random.integers(9 if depth < 2 else 7):
                case 0 | 1:
                    s.op("Mul", name, x, 10.0 ** random.uniform(-4, 4))
                case 2:
                    s.dense(name, x)
                case 3:
                    s.op("Add", name, x, other)
                case 4:
                    s.op("Cast", name, x, to=TensorProto.FLOAT)
                case 5:
                    double = s.op("Cast", f"{name}_double", x, to=TensorProto.DOUBLE)
                    s.op("CastLike", name, s.op("Abs", f"{name}_sizes", double), other)
                case 6:
                    s.op("Div", name, x, s.op("ReduceMax", f"{name}_peak", s.op("Abs", f"{name}_sizes", x)))
                case 7:
                    inner = {key: Sketch(next(serial)) for key in ("then_branch", "else_branch")}
                    graphs = {
                        key: b.graph([], [grow(b, [*values], 2, depth + 1)]) for key, b in inner.items()
                    }
                    s.op("If", name, "flag", **graphs)
                case 8:
                    body, state = Sketch(next(serial)), f"{name}_state"
                    ports = [port(f"{name}_trip", np.int64, []), port(f"{name}_going", bool, [])]
                    results = [body.op("Identity", f"{name}_again", ports[1].name)]
                    results.append(grow(body, [*values, state], 2, depth + 1))
                    graph = body.graph([*ports, port(state, np.float32, ["rows", 32])], results)
                    last = s.op("Loop", f"{name}_last", np.array(2), np.array(True), x, body=graph)
                    s.op("Reshape", name, last, np.array([-1, 32]))
            values.append(name)
        return values[-1]

    s = Sketch(seed)
    s.input("flag", np.array(seed % 2 == 0))
    values = [s.dense("hidden", s.input("x", s.normal(4, 32)))]
    return s.model(grow(s, values, 8, 0), values[3]), s.feeds


@pytest.mark.parametrize("seed", range(20))
def test_a_random_model(tensorsan, seed):
    converted = convert(tensorsan, *random_model(seed), to="bf16" if seed % 5 == 4 else "fp16")
    between_floats = [
        cast
        for cast in converted.casts
        if cast.attribute[0].i != TensorProto.DOUBLE and not cast.input[0].endswith("_sizes")
    ]
    assert not {cast.input[0] for cast in between_floats} & {cast.output[0] for cast in between_floats}
