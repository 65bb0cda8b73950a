"""`check --backward`: faults in the gradient, and the loss scales of fp16."""

import json

import numpy as np
import pytest
from onnx_builders import assert_refused, graph, model, node, port, values, weight

from tools.paths import ROOT


def named(op, inputs, output, **attributes):
    return node(op, inputs, [output], name=output, **attributes)


def scalar(name, value):
    return weight(name, np.float32(value))


def of_x(*nodes, weights=(), shape=(3,)):
    return model(
        nodes, [port("x", shape)], [nodes[-1].output[0]], [scalar("zero", 0), scalar("one", 1), *weights]
    )


def guarded(op, operand="x"):
    """Where(x > 0, op(x), 0). With the operand "safe", it has the remedy."""
    nodes = [named("Greater", ["x", "zero"], "keep"), named("Where", ["keep", "x", "one"], "safe")]
    return of_x(*nodes, named(op, [operand], "f"), named("Where", ["keep", "f", "zero"], "y"))


def x_of(*elements):
    return {"x": np.float32(elements)}


def test_a_root_at_zero_is_told_at_its_node_and_line(tensorsan):
    root = named("Sqrt", ["x"], "root")
    trace = 'File "net.py", line 42, in forward\n    return x.sqrt()'
    root.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    proto = of_x(root, named("Sin", ["root"], "y"))
    assert tensorsan.check(proto, x_of(1, 0, 4)).findings == []
    assert tensorsan.check(proto, x_of(1, 2, 4), "--backward").findings == []
    report = tensorsan.check(proto, x_of(1, 0, 4), "--backward")
    (finding,) = report.findings
    expected = {"kind": "inf", "node": "root", "op": "Sqrt", "source": "net.py:42", "index": [1]}
    assert finding.items() >= (expected | {"in_gradient": True, "outputs": ["x"]}).items()
    assert finding["message"] == "the gradient of Sqrt is infinite at 0"
    assert "the gradient for 'x' is infinite in 1 of 3" in report.text
    assert report.status == 1


def test_nodes_of_one_name_are_told_apart_by_their_lines(tensorsan):
    roots = [node("Sqrt", [source], [source * 2], name="root") for source in "ab"]
    for line, root in enumerate(roots, 1):
        root.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=f'File "net.py", line {line}, in f')
    proto = model([*roots, named("Add", ["aa", "bb"], "y")], [port("a", [2]), port("b", [2])])
    report = tensorsan.check(proto, {"a": np.float32([0, 1]), "b": np.float32([1, 0])}, "--backward")
    assert sorted(finding["source"] for finding in report.errors) == ["net.py:1", "net.py:2"]


@pytest.mark.parametrize("flags", [(), ("--as", "fp16"), ("--as", "bf16")])
@pytest.mark.parametrize(("op", "dead"), [("Sqrt", -1), ("Sqrt", 0), ("Log", 0), ("Reciprocal", 0)])
def test_a_dead_branch_is_one_error(tensorsan, op, dead, flags):
    feeds = x_of(1, dead, 4)
    assert tensorsan.check(guarded(op), feeds, *flags).errors == []
    (finding,) = tensorsan.check(guarded(op), feeds, "--backward", *flags).findings
    assert (finding["node"], finding["severity"], finding["in_gradient"]) == ("f", "error", True)
    assert "'y' (Where)" in finding["cause"]
    assert "gradient" in finding["message"]
    assert tensorsan.check(guarded(op, "safe"), feeds, "--backward", *flags).findings == []


def test_a_fault_inside_a_branch_is_told_there(tensorsan):
    taken = graph([named("Sqrt", ["x"], "inner")], outputs=[port("inner", [3])])
    other = graph([named("Neg", ["x"], "minus")], outputs=[port("minus", [3])])
    choice = named("If", ["go"], "y", then_branch=taken, else_branch=other)
    proto = model([choice], [port("x", [3]), port("go", [], bool)])
    for go, nodes in [(True, ["inner"]), (False, [])]:
        report = tensorsan.check(proto, x_of(1, 0, 4) | {"go": np.array(go)}, "--backward")
        assert [finding["node"] for finding in report.findings] == nodes


@pytest.mark.parametrize("flags", [(), ("--as", "fp16")])
@pytest.mark.parametrize("elements", [(1, -1, 4), (1, np.nan, 4), (0, -1, 4)])
def test_a_forward_error_is_not_repeated(tensorsan, elements, flags):
    proto = of_x(named("Log", ["x"], "log"), named("Mul", ["log", "log"], "y"))
    forward = tensorsan.check(proto, x_of(*elements), *flags).findings
    assert forward
    assert tensorsan.check(proto, x_of(*elements), "--backward", *flags).findings == forward


def test_weights_have_gradients_but_exponents_do_not(tensorsan):
    nodes = [named("Gather", ["table", "x"], "rows"), named("Pow", ["rows", "powers"], "squares")]
    nodes += [named("ReduceSum", ["squares"], "total"), named("Sqrt", ["total"], "y")]
    weights = [weight("table", np.float32([[0, 0], [-1, 2]])), weight("powers", np.float32([2, 2]))]
    proto = model(nodes, [port("x", [1], np.int64)], weights=weights)
    assert tensorsan.check(proto, {"x": np.int64([1])}, "--backward").findings == []
    (finding,) = tensorsan.check(proto, {"x": np.int64([0])}, "--backward").findings
    assert (finding["node"], finding["outputs"]) == ("y", ["table"])


@pytest.mark.parametrize("flags", [(), ("--as", "fp16"), ("--as", "bf16")])
def test_a_healthy_transformer_has_no_error(tensorsan, flags):
    path = ROOT / "examples/text_classifier/model.onnx"
    assert tensorsan.check(path, {"tokens": np.int64([[5, 9, 2, 0]])}, "--backward", *flags).errors == []


def test_a_model_without_a_gradient_is_refused(tensorsan):
    path = tensorsan.save(of_x(named("ArgMax", ["x"], "y")))
    assert_refused(tensorsan.raw("check", path, "--backward"), "no float output")


def test_fuzzing_finds_it_and_the_repro_shows_it(tensorsan, tmp_path):
    proto = of_x(named("Abs", ["x"], "size"), named("Sqrt", ["size"], "root"), named("Sin", ["root"], "y"))
    assert tensorsan.check(proto, None, "--fuzz", 40).errors == []
    report = tensorsan.check(proto, None, "--fuzz", 40, "--backward", "--repro", tmp_path / "repro")
    assert [finding["node"] for finding in report.errors] == ["root"]
    command = json.loads((tmp_path / "repro/repro.json").read_text())["command"].split()
    assert "the gradient of Sqrt" in tensorsan.raw(*command[1:], cwd=tmp_path / "repro").stdout


def half(array):
    with np.errstate(over="ignore"):
        return np.asarray(array, np.float32).astype(np.float16).astype(np.float32)


def mantissa(array):
    fraction, exponent = np.frexp(np.asarray(array, np.float32))
    return np.ldexp(half(fraction), exponent)


class Perceptron:
    """The mean of Relu(x w1) w2, with its backward pass in NumPy."""

    def __init__(self, seed):
        random = np.random.default_rng(seed)
        sizes = 10.0 ** random.uniform(-2, 1, 3)
        shapes = [(8, 16), (16, 32), (32, 4)]
        self.x, self.w1, self.w2 = (half(random.normal(0, *each)) for each in zip(sizes, shapes, strict=True))

    def model(self, dtype=np.float32):
        nodes = [
            named("MatMul", ["x", "w1"], "a"),
            named("Relu", ["a"], "h"),
            named("MatMul", ["h", "w2"], "z"),
        ]
        weights = [weight("w1", self.w1.astype(dtype)), weight("w2", self.w2.astype(dtype))]
        nodes.append(named("ReduceMean", ["z"], "y", keepdims=0))
        return model(nodes, [port("x", ["n", 16], dtype)], weights=weights)

    def gradients(self, scale, rounded):
        h = half(self.x @ self.w1).clip(0)
        with np.errstate(invalid="ignore"):
            dz = rounded(np.full((8, 4), rounded(scale) / 32))
            da = np.where(h > 0, rounded(dz @ self.w2.T), 0)
            return [rounded(each) / scale for each in (da @ self.w1.T, self.x.T @ da, h.T @ dz)]

    def verdict(self, scale):
        pairs = list(zip(self.gradients(scale, half), self.gradients(1, mantissa), strict=True))
        if not all(np.isfinite(narrow).all() for narrow, _ in pairs):
            return "overflow"
        error = max(
            abs(narrow - wide).max() / max(abs(narrow).max(), abs(wide).max()) for narrow, wide in pairs
        )
        return "underflow" if error > 0.01 else "sound"


def checked(tensorsan, tmp_path, proto, *arguments):
    path = tmp_path / "report.json"
    result = tensorsan.raw("check", tensorsan.save(proto), "--backward", "--json", path, *arguments)
    assert result.returncode != 2, result.stderr
    return json.loads(path.read_text()), result.stdout


@pytest.mark.parametrize("seed", range(12))
def test_the_ends_of_the_range_are_those_of_a_simulation(tensorsan, tmp_path, seed):
    net = Perceptron(seed)
    dtype, flags = (np.float16, []) if seed % 4 == 3 else (np.float32, ["--as", "fp16"])
    inputs = tensorsan.input_flags({"x": net.x.astype(dtype)})
    report, text = checked(tensorsan, tmp_path, net.model(dtype), *inputs, *flags)
    least, most = report["loss_scales"]["least"], report["loss_scales"]["most"]
    verdicts = [net.verdict(scale) for scale in (least / 2, least, most, most * 2)]
    assert verdicts == ["underflow", "sound", "sound", "overflow"]
    assert f" to {most:.0f}\n" in text
    assert not report["loss_scales"]["stand_in"]
    assert not any(finding["in_gradient"] for finding in report["findings"])


def test_many_samples_get_the_scales_that_suit_all(tensorsan, tmp_path):
    net = Perceptron(0)
    (tmp_path / "data").mkdir()
    alone = []
    for number, factor in enumerate([1e-3, 300]):
        sample = tmp_path / f"data/{number}.npz"
        np.savez(sample, x=net.x / net.x.max() * np.float32(factor))
        alone.append(
            checked(tensorsan, tmp_path, net.model(), "--as", "fp16", "-i", sample)[0]["loss_scales"]
        )
    assert alone[0] != alone[1]
    both = checked(tensorsan, tmp_path, net.model(), "--as", "fp16", "--data", tmp_path / "data")[0][
        "loss_scales"
    ]
    assert both["least"] == max(each["least"] for each in alone)
    assert both["most"] == min(each["most"] for each in alone)


def test_a_gradient_that_is_zero_but_for_rounding_is_excused(tensorsan, tmp_path):
    nodes = [named("Add", ["x", "shift"], "scores"), named("Softmax", ["scores"], "y")]
    proto = model(nodes, [port("x", [4, 16])], weights=[weight("shift", values(4, 1))])
    inputs = tensorsan.input_flags({"x": values(4, 16)})
    report, _ = checked(tensorsan, tmp_path, proto, "--as", "fp16", *inputs)
    assert report["findings"] == []
    assert report["loss_scales"]["least"] <= 8


def test_gradients_that_no_scale_suits_are_an_error(tensorsan, tmp_path):
    nodes = [named("Mul", ["x", "small"], "first"), named("Mul", ["first", "small"], "second")]
    nodes += [named("Mul", ["z", "large"], "other"), named("Add", ["second", "other"], "y")]
    weights = [scalar("small", 1e-4), scalar("large", 30000)]
    proto = model(nodes, [port("x", [3]), port("z", [3])], weights=weights)
    inputs = tensorsan.input_flags({"x": values(3), "z": np.float32([1, 2, -1])})
    report, text = checked(tensorsan, tmp_path, proto, "--as", "fp16", *inputs)
    assert (
        report["loss_scales"].items()
        >= {"least": None, "most": None, "node": "other", "stand_in": True}.items()
    )
    (finding,) = report["findings"]
    assert (finding["kind"], finding["node"], finding["outputs"]) == ("underflow", "first", ["x"])
    assert "none" in text
