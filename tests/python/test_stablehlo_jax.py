"""StableHLO as JAX exports it gives what JAX gives, and findings name the user's line."""

import inspect
import re

import numpy as np
import pytest

from tools.outputs import read_outputs

pytestmark = pytest.mark.heavy
jax = pytest.importorskip("jax")

import jax_programs as programs  # noqa: E402
from jax import lax  # noqa: E402
from jax import numpy as jnp  # noqa: E402

FORMS = {
    "pretty": lambda jitted, x: jitted.lower(*x).as_text(debug_info=True),
    "generic": lambda jitted, x: (
        jitted.lower(*x).compiler_ir().operation.get_asm(enable_debug_info=True, print_generic_op_form=True)
    ),
    "exported": lambda jitted, x: jax.export.export(jitted)(*x).mlir_module(),
}


class Exported:
    def __init__(self, tensorsan, folder, function, inputs, form="pretty"):
        self.jitted = jax.jit(lambda *x: jax.tree.leaves(function(*x)), keep_unused=True)
        self.tensorsan, self.inputs = tensorsan, inputs
        self.path = folder / f"{form}.mlir"
        self.path.write_text(FORMS[form](self.jitted, inputs))
        self.feeds = {f"x.{i}": x for i, x in enumerate(inputs)}

    def assert_matches(self, expected, *flags, tolerance=2e-5):
        folder = self.path.with_suffix("")
        result = self.tensorsan.raw(
            "run", self.path, *self.tensorsan.input_flags(self.feeds), "-o", folder, *flags
        )
        assert result.returncode == 0, result.stderr
        outputs = read_outputs(folder, [f"result.{i}" for i in range(len(expected))])
        for (name, actual), wanted in zip(outputs.items(), map(np.asarray, expected), strict=True):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(actual, wanted, tolerance, tolerance, err_msg=name, strict=True)
            else:
                np.testing.assert_array_equal(actual, wanted, name, strict=True)

    def check(self, *flags):
        return self.tensorsan.check(self.path, self.feeds, *flags)

    def kernels(self):
        flags = self.tensorsan.input_flags(self.feeds)
        profile = self.tensorsan.raw("bench", self.path, *flags, "--runs", 1, "--profile").stdout
        rows = re.findall(
            r"(?m)^ +[\d.]+ +[\d.]+% +\S+ +\S+ +(\d+) +(.+)$", profile.partition("by kernel")[2]
        )
        return {name: int(calls) for calls, name in rows}


@pytest.fixture
def export(tensorsan, tmp_path):
    return lambda *arguments: Exported(tensorsan, tmp_path, *arguments)


@pytest.mark.parametrize("name", [*programs.HEALTHY, *programs.SPECIAL])
def test_primitives(export, name):
    function, *inputs = (programs.HEALTHY | programs.SPECIAL)[name]
    pretty = export(function, inputs)
    expected = pretty.jitted(*inputs)
    pretty.assert_matches(expected)
    export(function, inputs, "generic").assert_matches(expected, "--reference")
    if name != "hints":  # JAX cannot export a callback.
        export(function, inputs, "exported").assert_matches(expected)
    if name in programs.HEALTHY:
        report = pretty.check()
        assert report.errors == [], report.text


def test_special_functions_in_float64(export):
    with jax.enable_x64():
        x = np.linspace(-0.999, 0.999, 101)
        model = export(
            lambda x: (
                lax.erf_inv(x),
                jnp.log(lax.erfc(9 * x)),
                lax.lgamma(9 * x + 0.1),
                lax.digamma(9 * x + 0.1),
            ),
            [x],
        )
        model.assert_matches(model.jitted(x), tolerance=1e-11)


MODELS = {
    "cnn": programs.cnn,
    "lstm": programs.lstm,
    **{f"{name} attention": lambda name=name: programs.transformer(name) for name in programs.ATTENTIONS},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", MODELS)
def test_models_match_and_are_clean(export, name, form):
    model = export(*MODELS[name](), form)
    model.assert_matches(model.jitted(*model.inputs), tolerance=2e-4)
    report = model.check()
    # jax.export spells erfc as polynomials, and the one that is not chosen may overflow.
    assert (report.errors if form == "exported" else report.findings) == [], report.text


@pytest.mark.parametrize("name", MODELS)
def test_models_convert_to_onnx(export, tensorsan, tmp_path, name):
    import onnxruntime

    model = export(*MODELS[name]())
    result = tensorsan.raw("opt", model.path, "-o", tmp_path / "model.onnx")
    assert result.returncode == 0, result.stderr
    outputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, model.feeds)
    for actual, expected in zip(outputs, model.jitted(*model.inputs), strict=True):
        np.testing.assert_allclose(actual, expected, 2e-4, 2e-4)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cnn", {"max-pool": 1, "average-pool": 1, "log-softmax": 1, "copy": None}),
        ("lstm", {"matmul-packed": 7, "reference (ScatterND)": None, "reference (Guard)": None}),
        ("einsum attention", {"attention": 2, "layer-norm": 4, "matmul": None}),
        ("library attention", {"attention": 2, "layer-norm": 4, "matmul": None}),
        ("causal attention", {"softmax": 2, "layer-norm": 4}),
    ],
)
def test_models_reach_the_tuned_kernels(export, name, expected):
    kernels = export(*MODELS[name]()).kernels()
    assert {kernel: kernels.get(kernel) for kernel in expected} == expected, kernels


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_stablehlo_jax.py:{first + next(i for i, line in enumerate(lines) if text in line)}"


def faulty(x):
    def cell(total, row):
        with jax.named_scope("gate"):
            gain = jnp.sqrt(row)
        return total + gain, total

    x = jax.nn.relu(x) - 1 * (x < -8)
    return lax.scan(cell, x[0], x)


@pytest.mark.parametrize("form", FORMS)
def test_a_nan_in_a_loop_is_reported_with_its_line(export, form):
    x = np.ones((4, 3), np.float32)
    assert export(faulty, [x], form).check().findings == []
    x[2, 1] = -9
    (finding,) = export(faulty, [x], form).check().findings
    assert (finding["kind"], finding["severity"], finding["op"]) == ("nan", "error", "stablehlo.sqrt")
    assert finding["source"].endswith(line_of(faulty, "jnp.sqrt"))
    assert finding["index"] == [1]


def normalize(x):
    x = x * 2
    return jax.nn.log_softmax(x)


def test_a_nan_inside_the_library_is_reported_at_the_call(export):
    x = np.float32([[1, 2], [-np.inf, -np.inf]])
    (finding,) = export(normalize, [x]).check().errors
    assert (finding["kind"], finding["index"]) == ("nan", [1, 0])
    assert finding["source"].endswith(line_of(normalize, "log_softmax"))


def look_up(table, ids):
    table = table + 1
    return table[ids]


def test_a_clamped_index_is_reported_with_its_line(export):
    assert export(look_up, [programs.X, np.int32([0, -3, 2])]).check().findings == []
    (finding,) = export(look_up, [programs.X, np.int32([0, 3, 2])]).check().findings
    assert (finding["kind"], finding["severity"], finding["op"]) == (
        "out-of-bounds",
        "error",
        "stablehlo.gather",
    )
    assert (finding["index"], finding["value"]) == ([1], 3)
    assert finding["source"].endswith(line_of(look_up, "table[ids]"))


def test_take_reports_its_fill_value_and_the_index(export):
    report = export(lambda x, i: jnp.take(x, i, 0), [programs.X, np.int32([0, 3])]).check()
    assert [(f["kind"], f["severity"]) for f in report.findings] == [
        ("nan", "error"),
        ("out-of-bounds", "note"),
    ]


def test_trees_of_arguments_and_results_are_named(tensorsan, tmp_path):
    def function(params, x):
        return {"sum": params["dense"][0] + x}

    path = tmp_path / "model.mlir"
    path.write_text(jax.jit(function).lower({"dense": [programs.X]}, programs.Y).as_text(debug_info=True))
    flags = tensorsan.input_flags({"params.dense.0": programs.X, "x": programs.Y})
    assert tensorsan.raw("run", path, *flags, "-o", tmp_path).returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "result.sum.npy"), programs.X + programs.Y)


def test_what_is_refused_says_how_to_go_on(tensorsan, tmp_path):
    exported = jax.export.export(jax.jit(jnp.sin))(programs.X)
    open_size = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), "f")
    files = {
        "MLIR bytecode.*mlir_module": exported.mlir_module_serialized,
        "serialised JAX export.*deserialize": exported.serialize(),
        "open size.*fixed shapes": jax.export.export(jax.jit(jnp.sin))(open_size).mlir_module().encode(),
        r"stablehlo.fft.*test_stablehlo_jax.py:\d+.*other functions": (
            jax.jit(lambda x: jnp.fft.fft(x).real).lower(programs.X).as_text(debug_info=True).encode()
        ),
    }
    for pattern, content in files.items():
        (tmp_path / "model").write_bytes(content)
        result = tensorsan.raw("inspect", tmp_path / "model")
        assert result.returncode == 2 and re.search(pattern, result.stderr, re.DOTALL), result.stderr


def test_two_updates_of_one_element_race(export):
    def assign(x, i):
        return x.at[i].set(x[:2] + 1)

    assert export(assign, [programs.X, np.int32([2, 0])]).check().findings == []
    assert [f["kind"] for f in export(assign, [programs.X, np.int32([2, 2])]).check().errors] == ["race"]
    dropped = export(assign, [programs.X, np.int32([7, 7])]).check().findings
    assert [(f["kind"], f["severity"]) for f in dropped] == [("out-of-bounds", "note")]


def test_an_overflow_in_float16_is_reported_with_its_line(export):
    def scale(x):
        return x * lax.rsqrt((x * x).mean(-1, keepdims=True))

    x = np.float16([[1, 2], [3, 300]])
    (finding,) = export(scale, [x]).check().errors
    assert (finding["kind"], finding["index"]) == ("overflow", [1, 1])
    assert finding["source"].endswith(line_of(scale, "x * x"))
