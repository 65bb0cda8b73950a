"""StableHLO's text gives what NumPy gives, findings name the user's line, and bad files are refused."""

import re

import numpy as np
import pytest
import stablehlo_cases as cases
from stablehlo_cases import CASES, Case, X

from tools.outputs import read_outputs

DRAWS = 40


@pytest.fixture
def save(tmp_path):
    def write(text):
        path = tmp_path / "model.txt"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def assert_gives(tensorsan, path, case, *flags):
    result = tensorsan.raw("run", path, *tensorsan.input_flags(case.feeds), "-o", path.parent, *flags)
    assert result.returncode == 0, result.stderr + case.text
    names = [f"result.{i}" for i in range(len(case.expected))] if len(case.expected) > 1 else ["result"]
    for actual, expected in zip(read_outputs(path.parent, names).values(), case.expected, strict=True):
        tolerance = 2e-5 if actual.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=case.text, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_operations(tensorsan, save, name):
    assert_gives(tensorsan, save(CASES[name].text), CASES[name])
    assert_gives(tensorsan, save(CASES[name].text), CASES[name], "--reference")


@pytest.mark.parametrize("family", cases.FAMILIES)
def test_drawn_dimension_numbers(tensorsan, save, family):
    for seed in range(DRAWS):
        case = cases.drawn(family, seed)
        assert_gives(tensorsan, save(case.text), case)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_windows_saves_it(tensorsan, save, encoding):
    text = "// A model.\n\n" + CASES["softmax"].text
    assert_gives(tensorsan, save(text.replace("\n", "\r\n").encode(encoding)), CASES["softmax"])


def lowered(tensorsan, path):
    return set(re.findall(r"= (\w+)", tensorsan.raw("inspect", path, "--lowered").stdout))


def test_a_softmax_is_one_node_unless_its_axes_differ(tensorsan, save):
    case = CASES["softmax"]
    assert "Softmax" in lowered(tensorsan, save(case.text))
    other = re.sub(r"\[1\](\s+: .*)3x", r"[0]\g<1>4x", case.functions, count=1)
    other = other.replace("%0, dims = [0] : ($3xf32)", "%0, dims = [1] : ($4xf32)")
    shifted = np.exp(X - X.max(0))
    twin = Case(case.body, [X], [shifted / shifted.sum(1, keepdims=True)], other)
    assert_gives(tensorsan, save(twin.text), twin)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_a_convolution_of_integers_is_exact_and_wraps(tensorsan, save, dtype):
    limits, dice = np.iinfo(dtype), np.random.default_rng(0)
    x, kernel = (dice.integers(limits.min, limits.max, (1, 2, size), dtype) for size in (6, 3))
    windows = np.lib.stride_tricks.sliding_window_view(x, 3, 2)
    body = """%r0 = stablehlo.convolution(%a, %b) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {}
      {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : ($a, $b) -> $r0"""
    case = Case(body, [x, kernel], [np.einsum("bixu,oiu->box", windows, kernel)])
    assert_gives(tensorsan, save(case.text), case)


@pytest.mark.parametrize("counted_axis", [0, 1])
def test_an_argmax_counts_along_the_axis_that_it_reduces(tensorsan, save, counted_axis):
    index = ["iota dim = 0 :", "broadcast_in_dim %line, dims = [1] : ($3xi32) ->"][counted_axis]
    body = f"""%line = stablehlo.iota dim = 0 : $3xi32
    %index = stablehlo.{index} $3x3xi32
    %low = stablehlo.constant dense<0xFF800000> : $f32
    %zero = stablehlo.constant dense<0> : $i32
    %r0, %r1 = stablehlo.reduce(%a init: %low), (%index init: %zero) across dimensions = [0]
      : ($a, $3x3xi32, $f32, $i32) -> ($r0, $r1)
    reducer(%x: $f32, %y: $f32) (%j: $i32, %k: $i32) {{
      %more = stablehlo.compare GT, %x, %y : ($f32, $f32) -> $i1
      %nan = stablehlo.compare NE, %x, %x : ($f32, $f32) -> $i1
      %wins = stablehlo.or %more, %nan : $i1
      %ties = stablehlo.compare EQ, %x, %y : ($f32, $f32) -> $i1
      %earlier = stablehlo.compare LT, %j, %k : ($i32, $i32) -> $i1
      %first = stablehlo.and %ties, %earlier : $i1
      %stays = stablehlo.or %wins, %first : $i1
      %v = stablehlo.select %wins, %x, %y : $i1, $f32
      %p = stablehlo.select %stays, %j, %k : $i1, $i32
      stablehlo.return %v, %p : $f32, $i32
    }}"""
    x = np.float32([[1, 9, 2], [3, 4, 8], [7, 5, 6]])
    case = Case(body, [x], [x.max(0), np.int32(x.argmax(0) if counted_axis == 0 else [0, 1, 2])])
    assert_gives(tensorsan, save(case.text), case)
    assert ("ArgMax" in lowered(tensorsan, save(case.text))) == (counted_axis == 0)


def test_a_scan_needs_no_guard_and_copies_no_buffer(tensorsan, save):
    assert not {"Guard", "ScatterND"} & lowered(tensorsan, save(cases.scan(3).text))
    assert {"Guard", "ScatterND"} <= lowered(tensorsan, save(cases.scan(5).text))


@pytest.mark.parametrize(
    ("make", "good", "bad", "op", "value"),
    [
        (cases.looked_up, [0, 2], [0, 3], "gather", 3),
        (cases.looked_up, [0, 2], [-1, 2], "gather", -1),
        (cases.sliced, 2, 3, "dynamic_slice", 3),
        (cases.updated, 2, 7, "dynamic_update_slice", 7),
    ],
)
def test_a_clamped_index_is_an_error(tensorsan, save, make, good, bad, op, value):
    assert tensorsan.check(save(make(good).text), make(good).feeds).findings == []
    (finding,) = tensorsan.check(save(make(bad).text), make(bad).feeds).findings
    assert (finding["kind"], finding["severity"]) == ("out-of-bounds", "error")
    assert (finding["op"], finding["node"], finding["value"]) == (f"stablehlo.{op}", "%r0", value)


def test_a_clamped_index_whose_row_is_discarded_is_a_note(tensorsan, save):
    body = cases.looked_up([0, 3]).body.replace("%r0", "%g").replace("$r0", "$2x4xf32")
    case = Case(
        body + "%r0 = stablehlo.slice %g [0:1, 0:4] : ($2x4xf32) -> $r0", [X, np.int32([0, 3])], [X[:1]]
    )
    (finding,) = tensorsan.check(save(case.text), case.feeds).findings
    assert (finding["kind"], finding["severity"]) == ("out-of-bounds", "note")


def test_generated_indices_vary_and_stay_inside_their_table(tensorsan, save, tmp_path):
    wrap = """%zero = stablehlo.constant dense<0> : $b
    %size = stablehlo.constant dense<3> : $b
    %negative = stablehlo.compare LT, %b, %zero : ($b, $b) -> $64xi1
    %moved = stablehlo.add %b, %size : $b
    %ids = stablehlo.select %negative, %moved, %b : $64xi1, $b
    """
    case = cases.looked_up([0] * 64)
    case.body = wrap + case.body.replace("%b", "%ids")
    assert tensorsan.check(save(case.text)).findings == []
    assert tensorsan.raw("run", save(case.text), "-o", tmp_path).returncode == 0
    assert len(np.unique(np.load(tmp_path / "result.npy"), axis=0)) == 2  # Row 0 is left for padding.


LOCATED = """#arg = loc("batch['x']")
module @jit_f {
  func.func public @main(%arg0: tensor<2x2xf32> loc(#arg))
      -> (tensor<2x2xf32> {jax.result_info = "result['y']"}) {
    %0 = call @root(%arg0) : (tensor<2x2xf32>) -> tensor<2x2xf32> loc(#call)
    return %0 : tensor<2x2xf32> loc(unknown)
  }
  func.func private @root(%arg0: tensor<2x2xf32>) -> tensor<2x2xf32> {
    %0 = stablehlo.sqrt %arg0 : tensor<2x2xf32> loc(INNER)
    return %0 : tensor<2x2xf32>
  }
}
#flax = loc("__call__"("/env/lib/python3.12/site-packages/flax/linen/linear.py":7:1 to :9))
#user = loc("forward"("/work/model.py":42:8 to 43:2))
#outer = loc(callsite(#user at "/work/train.py":5:0))
#call = loc("jit(f)/encoder/jit(root)"(callsite(#flax at #outer)))
"""


@pytest.mark.parametrize(
    ("inner", "source"),
    [('"sqrt"', "/work/model.py:42"), ("#flax", "/work/model.py:42"), ('"layers.py":3:1', "layers.py:3")],
)
def test_a_nan_is_reported_at_the_innermost_line_of_the_user(tensorsan, save, inner, source):
    feeds = {"batch.x": np.float32([[1, 2], [-3, 4]])}
    (finding,) = tensorsan.check(save(LOCATED.replace("INNER", inner)), feeds).findings
    assert (finding["kind"], finding["op"], finding["index"]) == ("nan", "stablehlo.sqrt", [1, 0])
    assert (finding["node"], finding["source"]) == ("root/%0", source)


def test_a_fill_value_of_nan_is_a_finding_only_where_it_is_chosen(tensorsan, save):
    body = "%nan = stablehlo.constant dense<0x7FC00000> : $a\n%r0 = stablehlo.select %b, %a, %nan : $b, $a"
    path = save(Case(body, [X, X > 0], [X]).text)
    assert tensorsan.check(path, {"arg0": X, "arg1": X < 9}).findings == []
    (finding,) = tensorsan.check(path, {"arg0": X, "arg1": X[1, 2] != X}).errors
    assert (finding["kind"], finding["node"], finding["index"]) == ("nan", "%r0", [1, 2])


def function(name, op, visibility="public"):
    return f"""func.func {visibility} @{name}(%x: tensor<3x4xf32>) -> tensor<3x4xf32> {{
      %y = stablehlo.{op} %x : tensor<3x4xf32> return %y : tensor<3x4xf32> }}\n"""


def test_public_functions_are_signatures(tensorsan, save):
    others = function("flip", "negate") + function("fold", "abs") + function("hidden", "sine", "private")
    path = save(others + function("main", "tanh"))
    assert_gives(tensorsan, path, Case("", [X], [np.tanh(X)]))
    assert_gives(tensorsan, path, Case("", [X], [-X]), "--signature", "flip")
    assert "--signature: 'flip', 'fold', 'main'" in tensorsan.raw("run", path, "--signature", "hidden").stderr
    assert "none is 'main'" in tensorsan.raw("run", save(others)).stderr
    assert_gives(tensorsan, save(function("only", "abs")), Case("", [X], [abs(X)]))


def calls(depth, width):
    text = function(f"f{depth}", "negate", "private")
    for i in range(depth):
        steps = "".join(f"%{k + 1} = call @f{i + 1}(%{k}) : ($a) -> $a\n" for k in range(width))
        text += f"func.func private @f{i}(%0: $a) -> $a {{ {steps} return %{width} : $a }}\n"
    return Case("%r0 = call @f0(%a) : ($a) -> $a", [X], [X if width % 2 == 0 else -X], text)


def test_calls_nest_to_the_limit(tensorsan, save):
    assert_gives(tensorsan, save(calls(63, 1).text), calls(63, 1))


def one(body, result=X):
    return Case(body, [X], [result]).text


def changed(name, old, new):
    assert old in CASES[name].text
    return CASES[name].text.replace(old, new)


BAD_FILES = {
    "bytecode": (b"ML\xefR\rStableHLO_v1.0.0\0", "MLIR bytecode.*save the text"),
    "HLO": ("HloModule jit_f\n", "HLO, not StableHLO.*as_text"),
    "cut short": (CASES["softmax"].text[:300], r"line \d+: expected .* the file ends.*cut short"),
    "unknown operations": (
        one("%f = stablehlo.cholesky %a : $a\n%r0 = stablehlo.custom_call @mine(%f) : ($a) -> $a"),
        r"the custom call '@mine' \(line 4\), 'stablehlo.cholesky' \(line 3\).*other functions",
    ),
    "callback": (
        one("%r0 = stablehlo.custom_call @xla_ffi_python_cpu_callback(%a) : ($a) -> $a"),
        "into Python",
    ),
    "open size": (one("%r0 = stablehlo.abs %a : $a").replace("3x4", "?x4"), "open size.*fixed shapes"),
    "complex": (
        one("%r0 = stablehlo.abs %a : $a").replace("f32", "complex<f32>"),
        "not supported.*real numbers",
    ),
    "huge": (one("%r0 = stablehlo.abs %a : $a").replace("3x4", "2000000000x2000000000"), "too large"),
    "undefined value": (one("%r0 = stablehlo.abs %z : $a"), "line 3: the value '%z' is not defined"),
    "undefined function": (one("%r0 = call @f(%a) : ($a) -> $a"), "line 3: the function 'f' is not defined"),
    "recursion": (one("%r0 = call @main(%a) : ($a) -> $a"), "'main' calls itself"),
    "deep calls": (calls(64, 1).text, "function calls nest deeper than the limit of 64"),
    "many calls": (calls(40, 2).text, "more nodes than the limit of 1000000"),
    "deep regions": (one('%r0 = "stablehlo.case"(%a) ({' * 1000), "nests deeper than the limit of 64"),
    "deep lists": (one("%r0 = stablehlo.abs %a, x = " + "[" * 1000), "nests deeper than the limit of 64"),
    "wrong type": (
        one("%r0 = stablehlo.abs %a : ($a) -> $r0", np.int32(X)),
        r"line 3: stablehlo.abs: it gives float32\[3, 4\]",
    ),
    "wrong shape": (one("%r0 = stablehlo.abs %a : ($a) -> $r0", X.T), "its operand 0 is 'tensor<3x4xf32>'"),
    "wrong return": (one("%r0 = stablehlo.abs %a : $a", X.T), "result 0 of the function 'main' has the type"),
    "wrong axis": (changed("movement", "dims = [1, 0]", "dims = [1, 2]"), "the axis 2 of a tensor of rank 2"),
    "wrong range": (changed("movement", "[1:3,", "[2:4,"), "2:4 is outside its axis of size 3"),
    "wrong branch": (
        changed("case 0", "{ stablehlo.return %a", "{ stablehlo.return %b"),
        "stablehlo.case: returned value 0 has the type 'tensor<i32>'",
    ),
    "wrong loop": (
        changed("scan of 3", "%j, %next,", "%j, %rows,"),
        "stablehlo.while: returned value 2 has the type",
    ),
    "wrong condition": (
        changed("while", "return %go", "return %x"),
        "its condition has the type 'tensor<f32>'",
    ),
    "wrong window": (changed("lookup", "i64: 1, 4", "i64: 1, 5"), r"window \[1, 5\] does not fit"),
    "short constant": (changed("arithmetic", "1.0, 2.0,", "1.0,"), "do not fill 'tensor<3xf32>'"),
    "elided constant": (
        one("%r0 = stablehlo.constant dense_resource<__elided__> : $a"),
        "__elided__.*in place",
    ),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_files_are_refused(tensorsan, save, name):
    content, pattern = BAD_FILES[name]
    result = tensorsan.raw("inspect", save(content), timeout=20)
    assert result.returncode == 2
    assert re.search(f"model.txt.*{pattern}", result.stderr, re.DOTALL) and "help:" in result.stderr, (
        result.stderr
    )
