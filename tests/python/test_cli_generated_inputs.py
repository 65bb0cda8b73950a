"""With no -i, the inputs come from the graph, and raise no false alarm."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

from tools.paths import ROOT
from tools.zoo.catalog import MODELS


def generate(tensorsan, inputs, body="", *flags, **weights):
    """The inputs that a model with this body gets. If the body defines `y`, that is an output too."""
    names = [declaration.split()[-1] for declaration in inputs]
    outputs = [f"{declaration}_copy" for declaration in inputs] + (["y"] if body else [])
    copies = "\n".join(f"{name}_copy = Identity({name})" for name in names)
    proto = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> g ({", ".join(inputs)}) => ({", ".join(outputs)}) '
        f"{{ {copies}\n{body} }}"
    )
    proto.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items()
    )
    results = tensorsan.run(proto, None, *flags)
    return [results[f"{name}_copy"] for name in names]


def table(*shape):
    return np.ones(shape, np.float32)


def test_floats_are_seeded_and_tame(tensorsan):
    inputs = ["float[batch, 3, height, width] image", "float16[batch, length] audio", "bool[3] keep"]
    image, audio, keep = generate(tensorsan, inputs)
    assert (image.shape, audio.shape, keep.tolist()) == ((1, 3, 224, 224), (1, 128), [True] * 3)
    assert 0 < image.min() < 0.01 < 0.99 < image.max() < 1
    np.testing.assert_array_equal(generate(tensorsan, inputs)[0], image)


def test_a_recurrent_state_has_its_batch_second(tensorsan):
    [state] = generate(tensorsan, ["float[2, ?, 8] state"])
    assert state.shape == (2, 1, 8)


def test_dims_are_set_by_name_or_axis(tensorsan):
    flags = ["--dim", "batch=4", "--dim", "b:1=0"]
    a, b = generate(tensorsan, ["float[batch, 2] a", "float[batch, ?] b"], "", *flags)
    assert (a.shape, b.shape) == ((4, 2), (4, 0))


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("y = Gather(wide, ids)", {1, 2, 3, 4}),
        ("y = Gather<axis = -1>(narrow, ids)", {0, 1}),
        ("a = Gather(wide, ids) b = Gather(narrow, ids) y = Concat<axis = -1>(a, b)", {1, 2}),
        ("a = Transpose(ids) b = Cast<to = 6>(a) y = Gather(wide, b)", {1, 2, 3, 4}),
        ("a = Add(ids, four) b = Gather(wide, a) c = Gather(wide, ids) y = Add(b, c)", {0}),
        (
            "y = If<then_branch = t () => (a) { a = Gather(wide, ids) },"
            "       else_branch = e () => (b) { b = Gather(narrow, ids) }>(yes)",
            {1, 2},
        ),
        ("a = Cast<to = 1>(ids) b = ReduceSum(a) y = Div(a, b)", {1}),
    ],
)
def test_an_index_stays_inside_its_tables(tensorsan, body, values):
    [ids] = generate(
        tensorsan, ["int64[batch, n] ids"], body, wide=table(5, 9), narrow=table(3, 2), four=4, yes=True
    )
    assert set(ids.ravel()) == values


def test_a_sequence_fits_its_table_of_positions(tensorsan):
    body = """shape = Shape(x) length = Gather(shape, one) positions = Range(zero, length, one)
              y = Gather(places, positions)"""
    [x] = generate(tensorsan, ["float[batch, n] x"], body, zero=0, one=1, places=table(40, 2))
    assert 1 < x.shape[1] <= 40


@pytest.mark.parametrize(
    "lookup",
    [
        "y = Gather(places, pairs)",
        "y = GatherElements(places, column)",
        "y = GatherND(places, column)",
        "y = ScatterElements(places, column, updates)",
        "y = ScatterND(places, column, updates)",
    ],
)
def test_every_pair_of_positions_fits_its_table(tensorsan, lookup):
    body = """shape = Shape(x) length = Gather(shape, one) positions = Range(zero, length, one)
              rows = Reshape(positions, upright) pairs = Add(rows, positions)
              column = Reshape(pairs, upright) updates = Cast<to = 1>(column) """
    weights = {"zero": 0, "one": 1, "upright": [-1, 1], "places": table(200, 1)}
    [x] = generate(tensorsan, ["float[batch, n] x"], body + lookup, **weights)
    assert 1 < x.shape[1] <= 100


def test_sizes_do_not_grow_until_their_indices_are_too_many_to_check(tensorsan):
    body = """shape = Shape(x) length = Gather(shape, one) positions = Range(zero, length, one)
              rows = Reshape(positions, upright) spread = Expand(rows, shape) y = Gather(places, spread)"""
    weights = {"zero": 0, "one": 1, "upright": [-1, 1, 1], "places": table(40)}
    [x] = generate(tensorsan, ["float[1, n, m, 8] x"], body, **weights)
    assert x.shape[1] <= 40


def test_sizes_that_must_agree_do(tensorsan):
    inputs = ["float[batch, new] x", "float[batch, old] past", "float[batch, all] mask"]
    x, past, mask = generate(
        tensorsan, inputs, "both = Concat<axis = 1>(past, x) y = Concat<axis = 0>(both, mask)"
    )
    assert mask.shape == (1, past.shape[1] + x.shape[1])


def test_a_mode_takes_the_value_that_it_is_compared_with(tensorsan):
    assert generate(tensorsan, ["int64 rate"], "y = Equal(rate, usual)", usual=16000) == [16000]


@pytest.mark.parametrize(("shape", "cause"), [("...", "does not declare"), ("1000000, 1000000", "memory")])
def test_an_input_that_cannot_be_generated_is_named(tensorsan, tmp_path, shape, cause):
    path = tmp_path / "model.txt"
    path.write_text(f"version 1 graph(%x: f32[{shape}]) {{ %y = Neg(%x) return %y }}")
    result = tensorsan.raw("run", path)
    assert result.returncode == 2
    assert "cannot generate the input 'x'" in result.stderr
    assert cause in result.stderr


def test_the_example_is_clean_and_the_program_says_what_it_generated(tensorsan):
    report = tensorsan.check(ROOT / "examples/text_classifier/model.onnx")
    assert (report.status, report.findings) == (0, []), report.text
    assert "seeded inputs were generated: 'tokens' int64[1, " in report.text


@pytest.mark.zoo
@pytest.mark.parametrize(
    "model",
    [pytest.param(m, id=name, marks=[pytest.mark.heavy] if m.heavy else []) for name, m in MODELS.items()],
)
def test_the_zoo_raises_no_alarm(tensorsan, model):
    report = tensorsan.check(model.fetch())
    assert (report.status, report.errors) == (0, []), report.text
