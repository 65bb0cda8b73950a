"""load, check, diff, optimize, and their reports."""

import html
import json
import logging
import pickle
import re

import numpy as np
import onnx
import pytest
from onnx_builders import assert_same, model, node, port, values, weight
from package_helpers import layer, lookup, output_of, python, saved, square, unary

import tensorsan as ts
from tools.paths import ROOT

pytestmark = pytest.mark.package

NEGATIVE = np.array([1, -1], np.float32)


def test_a_model_may_be_a_path_bytes_or_a_proto(tmp_path):
    proto, x = layer(), values(2, 64)
    path = saved(tmp_path, proto)
    expected = np.maximum(x @ values(64, 64, seed=1), 0)
    for source in (
        proto,
        path,
        str(path),
        path.read_bytes(),
        memoryview(path.read_bytes()),
        ts.load(path, mmap=True),
    ):
        assert_same(ts.run(source, {"x": x})["y"], expected)
        assert ts.check(source, x).ok
        assert ts.diff(source, proto, x).ok
        assert_same(ts.run(ts.optimize(source), x)["y"], expected)


def test_external_data_is_found_beside_the_file_or_in_the_named_folder(tmp_path):
    path, x = tmp_path / "model.onnx", values(2, 64)
    onnx.save(layer(), path, save_as_external_data=True, location="weights")
    expected = ts.run(layer(), x)["y"]
    assert_same(ts.run(path, x)["y"], expected)
    assert_same(ts.load(path.read_bytes(), data_folder=tmp_path).run(x)["y"], expected)
    with pytest.raises(ts.Error, match="external"):
        ts.load(path.read_bytes())


def test_a_session_describes_its_model_and_gives_chosen_outputs():
    nodes = [node("Add", ["x", "b"], ["y"]), node("Shape", ["y"], ["size"])]
    proto = model(nodes, [port("x", ["n", None, 2]), port("b", [2])], ["y", "size"], [weight("b", values(2))])
    onnx.helper.set_model_props(proto, {"labels": "a,b"})
    session = ts.load(proto, threads=3)
    assert session.inputs == (ts.Port("x", np.float32, ("n", None, 2)), ts.Port("b", np.float32, (2,), True))
    assert session.outputs == (ts.Port("y", np.float32, ("n", None, 2)), ts.Port("size", np.int64, (3,)))
    assert (session.metadata, session.threads) == ({"labels": "a,b"}, 3)
    assert list(session.run(values(1, 1, 2), iter(["size"]))) == ["size"]
    assert session.run({"x": [[[1, 2]]], "b": [1, 1]})["y"].tolist() == [[[2, 3]]]


@pytest.mark.parametrize(
    ("call", "error", "phrase"),
    [
        (lambda: ts.load("absent.onnx"), FileNotFoundError, "absent.onnx"),
        (lambda: ts.load(b"<html><body>"), ts.InvalidError, "web page"),
        (lambda: ts.load(3), TypeError, "not int"),
        (lambda: ts.load(unary("Fancy")), ts.UnsupportedError, "Fancy"),
        (lambda: ts.load(square(), threads=-1), ValueError, "threads"),
        (lambda: ts.run(square(), NEGATIVE, ["z"]), ValueError, "no output 'z'"),
        (lambda: ts.run(square(), NEGATIVE, "y"), TypeError, "list"),
        (lambda: ts.run(lookup(), [9]), ts.FindingError, "embed"),
        (lambda: ts.check(square(), precision="fp8"), ValueError, "fp16"),
        (lambda: ts.check(square(), samples=[]), ValueError, "empty"),
        (lambda: ts.check(square(), samples=[NEGATIVE, {}]), ValueError, "sample 1: input 'x' is missing"),
        (lambda: ts.check(square(), dims={"m": 3}), ValueError, "'m'"),
        (lambda: ts.check(square(), ranges={"x": (0, 1)}), ValueError, "fuzz"),
        (lambda: ts.optimize(square(), disable=["nothing"]), ValueError, "nothing"),
        (lambda: bool(ts.check(square())), TypeError, "ok"),
    ],
)
def test_errors(call, error, phrase):
    with pytest.raises(error, match=phrase):
        call()


def test_check_finds_what_the_command_finds(tensorsan):
    example = ROOT / "examples/text_classifier"
    feeds = json.loads((example / "empty_text.json").read_text())
    report = ts.check(example / "model.onnx", feeds)
    expected = tensorsan.check(example / "model.onnx", example / "empty_text.json")
    assert json.loads(report.to_json())["findings"] == expected.findings
    assert str(report) in expected.text
    assert not report.ok and report.errors[0].kind == "nan" and np.isnan(report.errors[0].value)
    assert json.loads(report.to_sarif())["runs"][0]["results"][0]["ruleId"] == "nan"


def test_check_takes_a_precision_samples_a_search_and_suppressions(tmp_path):
    assert ts.check(square(), [300.0]).ok
    (error,) = ts.check(square(), [300.0], precision="fp16").errors
    assert (error.kind, error.node, error.index) == ("overflow", "square", (0,))

    reused = np.zeros(1, np.float32)
    samples = (reused.__setitem__(0, x) or reused for x in (1, -1, 2))
    assert ts.check(unary("Sqrt"), samples=samples).errors[0].sample == "sample 1"

    assert not ts.check(unary("Sqrt"), fuzz=20, ranges={"x": (-1, 1)}).ok
    proved = ts.check(unary("Sqrt"), fuzz=20, prove=True, ranges={"x": (0, 1)})
    assert proved.ok and "proof" in json.loads(proved.to_json())

    (tmp_path / "known.supp").write_text("version 1\nnan node=sqrt\n")
    assert ts.check(unary("Sqrt"), NEGATIVE, suppressions=tmp_path / "known.supp").ok


def test_diff_names_the_node_that_changed():
    assert [error.node for error in ts.diff(layer(), layer(seed=2)).errors] == ["product"]
    x = values(2, 64)
    h = x @ values(64, 64, seed=1)
    assert ts.diff(layer(), {"x": x, "h": h, "y": np.maximum(h, 0)}).ok
    wrong = ts.diff(layer(), {"h": h, "y": np.abs(h)}, x)
    assert [error.node for error in wrong.errors] == ["relu"]
    assert "Worst pairs" in wrong.to_html()


def test_diff_ranks_quantised_layers():
    x, w = values(2, 64), values(64, 64, seed=1)
    scale = np.abs(w).max() / np.float32(127)
    codes = np.rint(w / scale).astype(np.int8)
    nodes = [node("DequantizeLinear", ["codes", "scale"], ["w"]), *layer().graph.node]
    quantized = model(nodes, [port("x", ["n", 64])], weights=[weight("codes", codes), weight("scale", scale)])
    report = ts.diff(layer(), quantized, x)
    error = pytest.approx(np.linalg.norm(x @ (codes * scale - w)) / np.linalg.norm(x @ w), rel=0.01)
    assert report.layers == (ts.Layer("product", "MatMul", error, error, 0),)
    assert "Worst layers" in report.to_html()
    assert ts.diff(layer(), layer(seed=2)).layers == ()


def test_optimize_gives_back_the_kind_of_thing_it_was_given(tmp_path):
    nodes = [node("Identity", ["x"], ["a"]), node("Neg", ["w"], ["b"]), node("Add", ["a", "b"], ["y"])]
    proto = model(nodes, [port("x", ["n"])], [port("y", ["n"])], [weight("w", values(1))])
    simple = ts.optimize(proto, dims={"n": 5})
    onnx.checker.check_model(simple, full_check=True)
    assert len(simple.graph.node) == 1 and ts.load(simple).inputs[0].shape == (5,)
    assert len(onnx.load(ts.optimize(proto, tmp_path / "out.onnx")).graph.node) == 1
    assert isinstance(ts.optimize(proto.SerializeToString()), bytes)


def test_grad_gives_a_model_of_the_gradients(tmp_path):
    proto = model(
        [node("Mul", ["x", "w"], ["y"])],
        [port("x", ["n"])],
        [port("y", ["n"])],
        [weight("w", np.float32([3]))],
    )
    gradient = ts.grad(proto, of="y", wrt=["x", "w"])
    onnx.checker.check_model(gradient, full_check=True)
    results = ts.run(gradient, {"x": np.float32([2, 5])})
    assert {name: value.tolist() for name, value in results.items()} == {"grad_x": [3, 3], "grad_w": [7]}
    assert ts.load(ts.grad(proto, tmp_path / "g.onnx", of="y", wrt="x", dims={"n": 4})).inputs[0].shape == (
        4,
    )
    with pytest.raises(ts.InvalidError, match="at least one"):
        ts.grad(proto, of="y", wrt=[])


def test_a_notebook_gets_the_page_in_a_frame_of_its_own():
    proto = unary("Sqrt")
    proto.graph.node[0].name = '"><script>alert(1)</script>'
    x = NEGATIVE.copy()
    report = ts.check(proto, x)
    page = report.to_html()
    x[:] = 5
    assert report.to_html() == page
    frame = re.fullmatch(r'<iframe sandbox [^<>]*srcdoc="([^"<>]*)"[^<>]*></iframe>', report._repr_html_())
    inner = html.unescape(frame[1])
    assert inner.replace('<base href="about:srcdoc">', "") == page != inner
    assert "<svg" in page and "<script" not in page


def test_errors_cross_between_processes():
    for call in (lambda: ts.run(lookup(), [9]), lambda: ts.run(lookup())):
        with pytest.raises(ts.Error) as caught:
            call()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (type(copy), str(copy)) == (caught.type, str(caught.value))


def test_assert_clean():
    assert ts.testing.assert_clean(unary("Sqrt"), [4.0]).ok
    with pytest.raises(AssertionError, match=r"error\[nan\]"):
        ts.testing.assert_clean(unary("Sqrt"), NEGATIVE)
    harmless = model([node("Exp", ["x"], ["e"]), node("Reciprocal", ["e"], ["y"])], [port("x", ["n"])])
    assert ts.testing.assert_clean(harmless, [0.0, 100.0]).notes
    with pytest.raises(AssertionError, match=r"note\["):
        ts.testing.assert_clean(harmless, [0.0, 100.0], allow_notes=False)


def test_a_session_that_checks_raises_or_logs_once(caplog):
    with pytest.raises(ts.FindingError) as caught:
        ts.load(unary("Sqrt"), check=True).run(NEGATIVE)
    assert caught.value.report.errors[0].node == "sqrt"

    session = ts.load(square(), check="fp16", on_finding="log")
    for _ in range(3):
        assert session.run([300.0])["y"].tolist() == [90000]
    (record,) = caplog.records
    assert record.levelno == logging.ERROR and "error[overflow]" in record.getMessage()


def test_the_package_holds_the_command(tensorsan, tmp_path):
    arguments = ["check", saved(tmp_path, unary("Sqrt")), *tensorsan.input_flags({"x": NEGATIVE})]
    ours, program = python("-m", "tensorsan", *arguments), tensorsan.raw(*arguments)
    assert (ours.returncode, ours.stdout) == (1, program.stdout)
    assert output_of("-m", "tensorsan", "--version") == f"tensorsan {ts.__version__}\n"
    assert output_of("-c", "import sys, tensorsan; print('numpy' in sys.modules)") == "False\n"
