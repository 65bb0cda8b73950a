"""Sequences inside a model. Random programs are judged by Python's lists, and ONNX's models by its runner."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx_builders import (
    assert_refused,
    assert_same,
    call,
    function,
    graph,
    model,
    node,
    port,
    values,
    weight,
)


def sequence_port(name):
    return helper.make_tensor_sequence_value_info(name, onnx.TensorProto.FLOAT, None)


def loop(trips, carried, results, nodes, body_inputs, body_outputs):
    inputs = [port("trip", [], np.int64), port("going", [], bool), *map(sequence_port, body_inputs)]
    outputs = [port("still", [], bool), *map(sequence_port, body_outputs)]
    body = graph([node("Identity", ["going"], ["still"]), *nodes], inputs, outputs)
    return node("Loop", [trips, "", *carried], results, body=body)


class Program:
    """Changes one sequence at random, and a list beside it. Half of the numbers are known only in a run."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.feeds, self.expected = [], [], [], {}, {}
        self.is_ragged = seed % 3 == 0
        self.name, self.items = self.start()

    def fresh(self):
        return f"v{len(self.nodes)}_{len(self.weights)}_{len(self.inputs)}"

    def given(self, array):
        name, array = self.fresh(), np.asarray(array)
        if self.random.random() < 0.5:
            self.weights.append(weight(name, array))
        else:
            is_open = self.random.random() < 0.5
            self.inputs.append(port(name, [None] * array.ndim if is_open else array.shape, array.dtype))
            self.feeds[name] = array
        return name

    def add(self, op, *operands, **attributes):
        self.nodes.append(node(op, operands, [self.fresh()], **attributes))
        return self.nodes[-1].output[0]

    def tensor(self):
        shape = self.random.integers(4, size=self.random.integers(4)) if self.is_ragged else (2, 3)
        return np.asarray(values(*shape, seed=self.random.integers(1000)))

    def start(self):
        kind = self.random.integers(5)
        if kind == 0:
            return self.add("SequenceEmpty"), []
        if kind == 1:
            items = [self.tensor() for _ in range(3)]
            return self.add("SequenceConstruct", *map(self.given, items)), items
        if kind == 2:
            x = values(2, 4, 3)
            return self.add("SplitToSequence", self.given(x), axis=-2, keepdims=0), list(x.swapaxes(0, 1))
        x = values(2, 7 if self.is_ragged else 6)
        lengths = 3 if kind == 3 else [3, 0, 4] if self.is_ragged else [3, 3]
        items = np.split(x, range(3, x.shape[1], 3) if kind == 3 else np.cumsum(lengths)[:-1], axis=1)
        return self.add("SplitToSequence", self.given(x), self.given(np.int32(lengths)), axis=1), items

    def change(self):
        kind, count, x = self.random.integers(6), len(self.items), self.tensor()
        if kind == 0:
            position = self.random.integers(-count, count + 1)
            self.name = self.add("SequenceInsert", self.name, self.given(x), self.given(position))
            self.items.insert(position, x)
        elif kind == 1 and count > 0:
            position = self.random.integers(-count, count)
            self.name = self.add(
                "SequenceErase", self.name, *([] if position == -1 else [self.given(position)])
            )
            del self.items[position]
        elif kind == 2:
            taken = self.random.random() < 0.5
            grow = graph(
                [node("SequenceInsert", [self.name, self.given(x)], ["a"])], [], [sequence_port("a")]
            )
            keep = graph([node("Identity", [self.name], ["b"])], [], [sequence_port("b")])
            self.name = self.add("If", self.given(taken), then_branch=grow, else_branch=keep)
            self.items += [x] * taken
        elif kind == 3:
            trips = self.random.integers(3)
            body = [node("SequenceInsert", ["before", self.given(x)], ["after"])]
            self.nodes.append(
                loop(self.given(trips), [self.name], [self.fresh()], body, ["before"], ["after"])
            )
            self.name = self.nodes[-1].output[0]
            self.items += [x] * trips
        else:
            self.name = self.add("SequenceInsert", self.name, self.given(x))
            self.items.append(x)

    def observe(self):
        count = len(self.items)
        self.expected[self.add("SequenceLength", self.name)] = np.array(count)
        if count == 0:
            return
        position = self.random.integers(-count, count)
        self.expected[self.add("SequenceAt", self.name, self.given(position))] = self.items[position]
        if not self.is_ragged:
            axis, stacks = self.random.integers(-2, 2), self.random.integers(2)
            joined = self.add("ConcatFromSequence", self.name, axis=axis, new_axis=stacks)
            self.expected[joined] = (np.stack if stacks else np.concatenate)(self.items, axis)


@pytest.mark.parametrize("seed", range(30))
def test_random_programs(tensorsan, tmp_path, seed):
    program = Program(seed)
    for _ in range(5):
        program.observe()
        program.change()
    program.observe()
    source = model(program.nodes, program.inputs, program.expected, program.weights)
    outputs = tensorsan.run(source, program.feeds)
    for name, expected in program.expected.items():
        assert_same(outputs[name], expected)
    assert not tensorsan.check(source, program.feeds).findings

    copy = tmp_path / "copy.onnx"
    result = tensorsan.raw("opt", tensorsan.save(source), *tensorsan.input_flags(program.feeds), "-o", copy)
    assert result.returncode == 0, result.stdout + result.stderr
    rerun = onnxruntime.InferenceSession(copy).run(list(program.expected), program.feeds)
    for actual, expected in zip(rerun, program.expected.values(), strict=True):
        assert_same(actual, expected)


def test_the_models_of_the_onnx_package(tensorsan):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in load_model_tests(kind="simple") if "sequence_model" in case.name]
    assert len(cases) >= 8
    for case in cases:
        folder = Path(case.model_dir)
        source = onnx.load(folder / "model.onnx")
        inputs, expected = (
            [
                numpy_helper.to_array(onnx.load_tensor(path))
                for path in sorted(folder.glob(f"*_0/{role}_*.pb"))
            ]
            for role in ("input", "output")
        )
        feeds = {source.graph.input[i].name: x for i, x in enumerate(inputs)}
        for actual, wanted in zip(tensorsan.run(source, feeds).values(), expected, strict=True):
            assert_same(actual, wanted)


def roots_of_rows():
    body = [
        node("SequenceAt", ["rows", "trip"], ["row"]),
        node("Sqrt", ["row"], ["root"], name="root"),
        node("SequenceInsert", ["before", "root"], ["after"]),
    ]
    nodes = [
        node("SplitToSequence", ["x"], ["rows"], keepdims=0),
        node("SequenceLength", ["rows"], ["count"]),
        node("SequenceEmpty", [], ["none"]),
        loop("count", ["none"], ["roots"], body, ["before"], ["after"]),
        node("SequenceAt", ["roots", "position"], ["y"], name="pick"),
    ]
    return model(nodes, [port("x", ["n", 2]), port("position", [], np.int64)])


@pytest.mark.parametrize(
    ("position", "errors"), [(0, []), (1, [("nan", "root")]), (3, [("out-of-bounds", "pick")])]
)
def test_a_fault_harms_only_the_tensor_that_holds_it(tensorsan, position, errors):
    feeds = {"x": np.float32([[1, 4], [-1, 9], [16, 25]]), "position": np.int64(position)}
    report = tensorsan.check(roots_of_rows(), feeds)
    assert [(f["kind"], f["node"]) for f in report.errors] == errors, report.text


@pytest.mark.parametrize("lengths", [[3, -2, 3], [1, 1], -1, 0])
def test_lengths_that_do_not_fit(tensorsan, lengths):
    nodes = [
        node("SplitToSequence", ["x", "lengths"], ["s"], name="cut"),
        node("ConcatFromSequence", ["s"], ["y"], axis=0),
    ]
    source = model(nodes, [port("x", [4]), port("lengths", [None] * np.ndim(lengths), np.int64)])
    report = tensorsan.check(source, {"x": values(4), "lengths": np.array(lengths)})
    assert (report.errors[0]["kind"], report.errors[0]["node"]) == ("out-of-bounds", "cut")
    assert "do not fit its axis" in report.text


def test_many_reads_of_a_long_list_stay_within_the_node_limit(tensorsan):
    reads = [node("SequenceAt", ["rows", "last"], [f"row{i}"]) for i in range(5000)]
    nodes = [node("SplitToSequence", ["x"], ["rows"]), *reads]
    source, x = model(nodes, [port("x", [256])], ["row4999"], [weight("last", -1)]), values(256)
    assert_same(tensorsan.run(source, {"x": x})["row4999"], x[-1:])


def test_more_parts_than_a_list_holds(tensorsan):
    nodes = [
        node("SplitToSequence", ["x"], ["rows"], keepdims=0),
        call("Shorten", ["rows"], ["fewer"]),
        node("ConcatFromSequence", ["fewer"], ["y"], axis=1, new_axis=1),
    ]
    shorten, x = function("Shorten", [node("SequenceErase", ["x"], ["y"])]), values(300, 2)
    assert_same(
        tensorsan.run(model(nodes, [port("x", [300, 2])], functions=[shorten]), {"x": x})["y"], x[:-1].T
    )


def test_loops_that_swap_sequences_of_two_ranks(tensorsan):
    swap = [node("Identity", ["p"], ["p2"]), node("Identity", ["q"], ["q2"])]
    nodes = [
        node("SequenceConstruct", ["a"], ["left"]),
        node("SequenceConstruct", ["b"], ["right"]),
        loop("trips", ["left", "right"], ["first", "second"], swap, ["p", "q"], ["q2", "p2"]),
        node("SequenceAt", ["first", "zero"], ["y"]),
    ]
    a, b = values(3), values(2, 2)
    weights = [weight("a", a), weight("b", b), weight("zero", 0)]
    for trips, expected in enumerate([a, b, a]):
        source = model(nodes, [port("trips", [], np.int64)], weights=weights)
        assert_same(tensorsan.run(source, {"trips": np.int64(trips)})["y"], expected)


@pytest.mark.parametrize(
    ("last", "phrase"),
    [
        (node("Relu", ["s"], ["y"]), "input 0 is a sequence"),
        (node("SequenceAt", ["x", "zero"], ["y"]), "must be a sequence"),
        (node("SequenceInsert", ["s", "zero"], ["y"]), "cannot hold int64"),
        (node("SplitToSequence", ["x", "zero"], ["y"]), "must be positive"),
        (node("ConcatFromSequence", ["s"], ["y"]), "'axis' is missing"),
    ],
)
def test_refusals(tensorsan, last, phrase):
    source = model(
        [node("SequenceConstruct", ["x"], ["s"]), last], [port("x", [2])], weights=[weight("zero", 0)]
    )
    assert_refused(tensorsan.raw("run", tensorsan.save(source)), phrase)
