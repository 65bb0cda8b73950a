"""A Guard through the passes, the sanitizer and the writer. ONNX Runtime judges the files that we write."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_builders import assert_same, values
from test_onnx_writer import rewrite

PRODUCT = """version 1
graph(%x: f32[n, 4], %bad: bool[n, 1]) {{
  %w = Constant f32[4, 4] 0.5
  %product = MatMul(%x, %w)
  %kept = Guard(%product, %bad) {{stops = {stops}, message = "breaks a rule", help = "keep it"}}
    from("rule" op "Fancy")
  %y = Relu(%kept)
  return %y
}}
"""

KNOWN = """version 1
graph(%x: f32[2]) {{
  %c = Constant f32[] 3.0
  %bad = Constant bool[2] [false, true]
  %kept = Guard(%c, %bad) {{stops = {stops}, kind = "uninitialized"}} from("rule" op "Fancy")
  %y = Add(%x, %kept)
  return %y
}}
"""

BRANCH = """version 1
graph(%x: f32[4], %n: i64[2, 1], %go: bool[]) {
  %zero = Constant i64[] 0
  %bad = Less(%n, %zero)
  %y = If(%go)
    region() captures(%x, %bad) {
      %kept = Guard(%x, %bad)
      return %kept
    }
    region() captures(%x) {
      %row = Flatten(%x) {axis = 0}
      return %row
    }
  return %y
}
"""


def saved(folder, text):
    path = folder / "model.ir"
    path.write_text(text)
    return path


def feeds_with(bad):
    return {"x": values(3, 4), "bad": np.array([[False], [bad], [False]])}


def expected_of(feeds):
    return (feeds["x"] @ np.full((4, 4), 0.5, np.float32)).clip(0)


def errors_of(report):
    return [(finding["kind"], finding["node"]) for finding in report.errors]


@pytest.mark.parametrize("stops", [0, 1])
@pytest.mark.parametrize("bad", [False, True])
def test_a_broken_guard_is_a_finding_and_may_stop_a_run(tensorsan, tmp_path, stops, bad):
    source, feeds = saved(tmp_path, PRODUCT.format(stops=stops)), feeds_with(bad)
    for flags in [], ["--as", "fp16"]:
        report = tensorsan.check(source, feeds, *flags)
        assert errors_of(report) == [("out-of-bounds", "rule")] * bad, report.text
    result = tensorsan.raw("run", source, *tensorsan.input_flags(feeds), "-o", tmp_path)
    if stops and bad:
        assert result.returncode == 1 and "Fancy breaks a rule" in result.stderr, result.stderr
    else:
        assert_same(np.load(tmp_path / "y.npy"), expected_of(feeds))


@pytest.mark.parametrize("stops", [0, 1])
def test_folding_does_not_hide_a_broken_guard(tensorsan, tmp_path, stops):
    source = saved(tmp_path, KNOWN.format(stops=stops))
    assert errors_of(tensorsan.check(source, {"x": values(2)})) == [("uninitialized", "rule")]
    assert tensorsan.raw("run", source).returncode == stops


def test_bounds_pass_through_a_guard(tensorsan, tmp_path):
    source = saved(tmp_path, PRODUCT.format(stops=0))
    result = tensorsan.raw("check", source, "--prove", "--range", "x=-1:1")
    assert result.returncode == 0 and "no known bounds" not in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize(
    "command", [["opt"], *(["convert", "--to", to] for to in ("onnx", "fp16", "int8", "int8-dynamic"))]
)
def test_a_file_that_takes_the_models_place_is_standard(tensorsan, tmp_path, command):
    source, feeds, copy = saved(tmp_path, PRODUCT.format(stops=1)), feeds_with(False), tmp_path / "copy.onnx"
    result = tensorsan.raw(*command, source, *tensorsan.input_flags(feeds), "-o", copy)
    assert result.returncode == 0, result.stdout + result.stderr
    written = onnx.load(copy)
    onnx.checker.check_model(written, full_check=True)
    assert not written.functions and {node.domain for node in written.graph.node} == {""}
    (actual,) = onnxruntime.InferenceSession(copy).run(None, feeds)
    np.testing.assert_allclose(actual, expected_of(feeds), atol=0.1)


def test_a_guard_in_a_branch_leaves_only_its_broadcast(tensorsan, tmp_path):
    feeds, copy = {"x": values(4), "n": np.int64([[1], [-1]]), "go": np.array(True)}, tmp_path / "copy.onnx"
    result = tensorsan.raw("opt", saved(tmp_path, BRANCH), *tensorsan.input_flags(feeds), "-o", copy)
    assert result.returncode == 0, result.stdout + result.stderr
    assert_same(onnxruntime.InferenceSession(copy).run(None, feeds)[0], np.stack([feeds["x"]] * 2))


def test_a_repro_keeps_the_guard(tensorsan, tmp_path):
    source, feeds = saved(tmp_path, PRODUCT.format(stops=1)), feeds_with(True)
    assert tensorsan.check(source, feeds, "--repro", tmp_path / "repro").errors
    (written,) = (tmp_path / "repro").rglob("*.onnx")
    small = {path.stem: np.load(path) for path in written.parent.glob("*.npy")}
    for copy in written, *rewrite([written], tmp_path):
        onnx.checker.check_model(copy, full_check=True)
        report = tensorsan.check(copy, small)
        assert errors_of(report) == [("out-of-bounds", "rule")] and "Fancy breaks a rule" in report.text
        assert np.isfinite(onnxruntime.InferenceSession(copy).run(None, small)[0]).all()
