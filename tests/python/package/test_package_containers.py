"""Lists, dicts and None as inputs and outputs, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from container_models import (
    ML,
    biased,
    classical,
    classifier,
    each,
    mapping,
    optional,
    passed_on,
    sequence,
    tensor,
    typed,
    vectorizer,
)
from onnx_builders import assert_same, call, function, graph, model, node, port, values, weight

import tensorsan as ts
from tensorsan import onnxruntime as drop_in

pytestmark = pytest.mark.package


def assert_alike(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for found, wanted in zip(actual, expected, strict=True):
            assert_alike(found, wanted)
    elif isinstance(expected, dict):
        assert actual == pytest.approx(expected, rel=1e-5)
    elif expected is not None:
        assert_same(actual, expected)


def assert_as_onnxruntime(source, *feeds):
    """The results, the ports' descriptions, and a clean check."""
    ours, theirs = (api.InferenceSession(source.SerializeToString()) for api in (drop_in, onnxruntime))
    for mine, other in zip(*(s.get_inputs() + s.get_outputs() for s in (ours, theirs)), strict=True):
        assert (mine.name, mine.type) == (other.name, other.type)
        assert mine.type.startswith("tensor") or mine.shape == other.shape
    for feed in feeds:
        assert_alike(ours.run(None, feed), theirs.run(None, feed))
        report = ts.check(source, feed)
        assert not report.findings, report


def ragged(random, count):
    shapes = [random.integers(4, size=random.integers(4)) for _ in range(count)]
    return [np.asarray(values(*shape, seed=random.integers(1000))) for shape in shapes]


@pytest.mark.parametrize("seed", range(12))
def test_random_edits_of_a_list(seed):
    random = np.random.default_rng(seed)
    items = ragged(random, random.integers(5))
    expected, feed, nodes = list(items), {"s0": items}, []
    for step in range(8):
        operands, count = [f"s{step}"], len(expected)
        if count and random.random() < 0.5:
            position = random.integers(-count, count)
            del expected[position]
        else:
            position = random.integers(-count, count + 1)
            feed[f"t{step}"] = ragged(random, 1)[0]
            expected.insert(position, feed[f"t{step}"])
            operands.append(f"t{step}")
        feed[f"p{step}"] = np.array(position)
        op = "SequenceErase" if len(operands) == 1 else "SequenceInsert"
        nodes.append(node(op, [*operands, f"p{step}"], [f"s{step + 1}"]))
    inputs = [typed(n, sequence()) if n == "s0" else port(n, x.shape, x.dtype) for n, x in feed.items()]
    source = model(nodes, inputs, [typed("s8", sequence())])
    assert_alike(ts.run(source, feed)["s8"], expected)
    assert not ts.check(source, feed).findings


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8, bool])
def test_a_sequence_of_any_type(dtype):
    items = [values(2, 3).astype(dtype), np.ones((), dtype), np.zeros((0, 2), dtype)]
    assert_as_onnxruntime(passed_on(sequence(None, dtype)), {"x": items}, {"x": []})


def test_strings_outlive_the_session_and_outputs_share_no_memory():
    words = [np.array(["a", "bc"], object), np.array([["d" * 99]], object)]
    assert_alike(ts.run(passed_on(sequence(None, object)), words)["y"], words)
    x = values(3)
    first, second = ts.run(passed_on(sequence()), [x, x])["y"]
    assert not np.shares_memory(first, x)
    assert not np.shares_memory(first, second)


def test_sequence_map():
    b = values(3, seed=9)
    feeds = [{"x": [values(3, seed=i) for i in range(count)], "b": b} for count in (1, 4)]
    assert_as_onnxruntime(each("Sub"), *feeds)
    assert ts.run(each("Sub"), ([], b))["y"] == []


def pairwise():
    nodes = [node("Concat", ["p", "q", "outer"], ["r"], axis=0), node("Shape", ["r"], ["size"])]
    body = graph(nodes, [port("p"), port("q")], [port("r"), port("size", None, np.int64)])
    nodes = [
        node("SplitToSequence", ["b"], ["parts"]),
        node("SequenceMap", ["x", "parts"], ["y", "z"], body=body),
    ]
    outputs = [typed("y", sequence()), typed("z", sequence(None, np.int64))]
    return model(nodes, [typed("x", sequence()), port("b", ["n"])], outputs, [weight("outer", values(2))])


def test_sequence_map_with_two_sequences_two_results_and_a_capture():
    assert_as_onnxruntime(pairwise(), {"x": [values(1), values(0), values(4)], "b": values(3)})


@pytest.mark.parametrize("count", [1, 3])
def test_sequences_of_different_lengths_stop_the_run(count):
    with pytest.raises(ts.FindingError, match="different lengths"):
        ts.run(pairwise(), ([values(1)] * count, values(2)))


def test_a_fault_is_found_inside_a_body_and_ends_with_an_erased_item():
    errors = ts.check(each("Div"), ([[0, 1], [1, 0]], [1, 0])).errors
    assert {error.node for error in errors} == {"inner"}
    nodes = [node("SequenceErase", ["x"], ["y"])]
    source = model(nodes, [typed("x", sequence())], [typed("y", sequence())])
    good, bad = values(2), np.float32([np.nan])
    assert ts.check(source, [good, bad]).ok
    assert [error.kind for error in ts.check(source, [bad, good]).errors] == ["nan"]


def test_an_optional_may_be_none_or_left_out():
    x, b = values(3), values(3, seed=1)
    assert_as_onnxruntime(biased(), {"x": x, "b": b}, {"x": x, "b": None})
    assert_same(drop_in.InferenceSession(biased().SerializeToString()).run(None, {"x": x})[0], x)
    session = ts.load(biased())
    for inputs, expected in [(x, x), ((x, None), x), ((x, b), x + b)]:
        assert_same(session.run(inputs)["y"], expected)
    assert_as_onnxruntime(passed_on(optional(tensor([3]))), {"x": x}, {"x": None})
    assert_as_onnxruntime(passed_on(optional(sequence())), {"x": [x, b]}, {"x": None}, {"x": []})


@pytest.mark.parametrize(("kind", "value"), [(tensor([3]), values(3)), (sequence(), [values(3)])])
def test_a_branch_gives_a_value_or_none(kind, value):
    some = graph([node("Optional", ["x"], ["t"])], [], [typed("t", optional(kind))])
    none = graph([node("Optional", [], ["e"], type=kind)], [], [typed("e", optional(kind))])
    nodes = [node("If", ["go"], ["y"], then_branch=some, else_branch=none)]
    source = model(nodes, [typed("x", kind), port("go", [], bool)], [typed("y", optional(kind))])
    assert_as_onnxruntime(source, *({"x": value, "go": np.array(go)} for go in (True, False)))
    bare = next(branch.g for branch in source.graph.node[0].attribute if branch.name == "then_branch")
    bare.node[0].op_type = "Identity"
    assert_alike([ts.run(source, (value, go))["y"] for go in (True, False)], [value, None])


@pytest.mark.parametrize("gives_optional", [False, True])
def test_a_loop_starts_from_none(gives_optional):
    held = optional(tensor([2]))
    later = graph(
        [node("OptionalGetElement", ["sum"], ["v"]), node("Add", ["v", "x"], ["t"])], [], [port("t")]
    )
    first = graph([node("Identity", ["x"], ["e"])], [], [port("e")])
    nodes = [
        node("Identity", ["go"], ["again"]),
        node("OptionalHasElement", ["sum"], ["has"]),
        node("If", ["has"], ["new"], then_branch=later, else_branch=first),
        node("Optional" if gives_optional else "Identity", ["new"], ["next"]),
    ]
    result = held if gives_optional else tensor([2])
    inputs = [port("i", [], np.int64), port("go", [], bool), typed("sum", held)]
    body = graph(nodes, inputs, [port("again", [], bool), typed("next", result)])
    nodes = [
        node("Loop", ["trips", "", "start"], ["last"], body=body),
        node("Identity" if gives_optional else "Neg", ["last"], ["y"]),
    ]
    inputs = [port("trips", [], np.int64), typed("start", held), port("x", [2])]
    session, x = ts.load(model(nodes, inputs, [typed("y", result)])), values(2)
    sign = 1 if gives_optional else -1
    assert_same(session.run((3, None, x))["y"], sign * 3 * x)
    assert_same(session.run((2, x + 1, x))["y"], sign * (3 * x + 1))
    if gives_optional:
        assert session.run((0, None, x))["y"] is None
    else:
        with pytest.raises(ts.FindingError, match="optional that is empty"):
            session.run((0, None, x))


@pytest.mark.parametrize(
    ("kind", "reader"),
    [(tensor(shape), "Neg") for shape in ([], [2], ["n", 3], [0], None)]
    + [(sequence(), "SequenceLength"), (sequence(), "Identity")],
)
def test_reading_an_empty_optional_stops_the_run(kind, reader):
    get = function("Get", [node("OptionalGetElement", ["x"], ["y"], name="get")])
    source = model(
        [call("Get", ["x"], ["v"]), node(reader, ["v"], ["y"])], [typed("x", optional(kind))], functions=[get]
    )
    with pytest.raises(ts.FindingError, match="OptionalGetElement reads an optional that is empty"):
        ts.run(source, {})
    assert [error.node for error in ts.check(source, {}).errors] == ["get"]


@pytest.mark.parametrize("labels", [[7, -1, 3], ["low", "né", ""]])
@pytest.mark.parametrize("width", [3, "c"])
def test_zip_map(labels, width):
    source = classifier(labels, width)
    feeds = [{"x": values(rows, 3)} for rows in (4, 1, 0)]
    assert_as_onnxruntime(source, *feeds)
    simple = ts.optimize(source, inputs=feeds[0])
    assert [step.op_type for step in simple.graph.node][-1] == "ZipMap"
    before, after = (onnxruntime.InferenceSession(m.SerializeToString()) for m in (source, simple))
    assert_alike(after.run(None, feeds[0]), before.run(None, feeds[0]))


@pytest.mark.parametrize("narrow_io", [False, True])
def test_zip_map_survives_a_conversion(narrow_io):
    source, x = classifier([1, 2, 3], 3), values(4, 3)
    half = onnxruntime.InferenceSession(
        ts.convert(source, to="fp16", inputs=x, narrow_io=narrow_io).SerializeToString()
    )
    [rows] = half.run(None, {"x": x.astype(np.float16 if narrow_io else np.float32)})
    assert rows == [pytest.approx(row, abs=2e-3) for row in ts.run(source, x)["y"]]


@pytest.mark.parametrize("rows", [2, 0])
def test_scores_that_do_not_match_the_labels_stop_the_run(rows):
    with pytest.raises(ts.FindingError, match="ZipMap has 3 labels"):
        ts.run(classifier([1, 2, 3]), values(rows, 6))


@pytest.mark.parametrize(
    ("spell", "dtype"), [(str, np.float32), (int, np.float32), (str, np.int64), (int, np.float64)]
)
def test_dict_vectorizer(spell, dtype):
    random = np.random.default_rng(0)
    words = [spell(word) for word in [5, -3, 0, 8, 5, 11]]
    dicts = [
        {
            spell(key): dtype(random.integers(1, 99)).item()
            for key in random.permutation(np.arange(-4, 12))[:count]
        }
        for count in (1, 5, 9, 16)
    ]
    source = vectorizer(words, dtype)
    for x in [*dicts, {}]:
        assert_same(ts.run(source, {"x": x})["y"], dtype([[x.get(word, 0) for word in words]]))
    if dtype is np.float32:  # ONNX Runtime takes no other dicts from Python.
        assert_as_onnxruntime(source, *({"x": x} for x in dicts))


def cast_map(source, target, **attributes):
    cast_to = {np.float32: "TO_FLOAT", np.int64: "TO_INT64", object: "TO_STRING"}[target]
    nodes = [node("CastMap", ["x"], ["y"], domain=ML, cast_to=cast_to, **attributes)]
    return classical(nodes, [typed("x", mapping(int, source))], [port("y", None, target)])


@pytest.mark.parametrize("form", [{}, {"map_form": "SPARSE", "max_map": 6}])
@pytest.mark.parametrize("target", [np.float32, np.int64])
def test_cast_map(form, target):
    assert_as_onnxruntime(cast_map(np.float32, target, **form), {"x": {4: 2.5, 0: -1.0, 9: 7.0, 2: 3.25}})


def test_cast_map_of_strings():
    feed = {"x": {2: "2.5", 0: "-1"}}
    assert ts.run(cast_map(object, np.float32), feed)["y"].tolist() == [[-1, 2.5]]
    padded = cast_map(object, object, map_form="SPARSE", max_map=4)
    assert ts.run(padded, feed)["y"].tolist() == [["-1", "0", "2.5", "0"]]
    assert ts.run(cast_map(np.float32, object), {"x": {1: 0.5}})["y"].tolist() == [["0.5"]]


def test_cast_map_of_no_keys_or_a_negative_one():
    assert ts.run(cast_map(np.float32, np.float32), {"x": {}})["y"].shape == (1, 0)
    with pytest.raises(ts.FindingError, match="negative key"):
        ts.run(cast_map(np.float32, np.float32, map_form="SPARSE", max_map=3), {"x": {-1: 2.0}})


def test_ports_and_a_map_as_an_output():
    session = ts.load(passed_on(mapping(str)))
    assert session.run({"x": {"a": 1.5, "b": 2}}) == {"y": {"a": 1.5, "b": 2.0}}
    assert session.inputs == (ts.Port("x", np.float32, (), kind="map", key_dtype=np.dtype(object)),)
    session = ts.load(passed_on(optional(sequence(["n", 2]))))
    assert session.outputs == (ts.Port("y", np.float32, ("n", 2), kind="sequence", optional=True),)
    assert "'x': list[float32['n', 2]] | None" in repr(session)


def test_outputs_are_chosen_by_name_among_containers():
    outputs = ts.run(pairwise(), ([values(1)], values(1)), ["z"])
    assert list(outputs) == ["z"]
    assert_alike(outputs["z"], [np.array([4])])


@pytest.mark.parametrize(
    ("kind", "value", "phrase"),
    [
        (sequence(), values(2), "a list of arrays"),
        (sequence(), None, "give it as sequence of float32"),
        (sequence([2]), [values(2), values(3)], r"input 'x\[1\]'"),
        (sequence(), [np.array(["a"])], "must be float32"),
        (mapping(int), [1.0], "a dict"),
        (mapping(int), {"a": 1.0}, "not text"),
        (mapping(int), {1.5: 1.0}, "cannot hold"),
        (mapping(str), {1: 1.0}, "holds a int"),
        (mapping(str), {"a": [1.0, 2.0]}, "does not fit"),
    ],
)
def test_values_that_do_not_fit(kind, value, phrase):
    with pytest.raises(ts.InvalidError, match=phrase):
        ts.run(passed_on(kind), {"x": value})
