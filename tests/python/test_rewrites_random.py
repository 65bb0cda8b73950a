"""Seeded graphs of views and transposes mean the same after the passes, in a run and in a file."""

import math
import os
import random

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx_builders import graph, port, values, weight

SEEDS = range(int(os.environ.get("TENSORSAN_RANDOM_GRAPHS", "40")))


class Maker:
    """Each step takes a value with its shape, and gives another, or None if it does not apply."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.opset = self.random.choice([13, 17, 20])
        self.nodes, self.weights = [], []
        self.pool = [("x", [self.random.choice([1, 2, 2, 3, 4]) for _ in range(self.random.choice([3, 4]))])]

    def make(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array):
        self.weights.append(weight(f"w{len(self.weights)}", array))
        return self.weights[-1].name

    def axis(self, shape):
        return self.random.randrange(len(shape))

    def transpose(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        return self.make("Transpose", x, perm=order), [shape[axis] for axis in order]

    def reshape(self, x, shape):
        at = self.axis(shape)
        if shape[at] % 2 == 0 and len(shape) < 5:
            new = [*shape[:at], 2, shape[at] // 2, *shape[at + 1 :]]
        else:
            new = [*shape[:at], math.prod(shape[at : at + 2]), *shape[at + 2 :]]
        target = [[0]] * at + [[size] for size in new[at:]]
        target[self.random.choice([at, -1])] = [-1]
        pieces = [self.constant(piece) for piece in target]
        if at > 0 and target[0] == [0] and self.random.random() < 0.5:
            pieces[0] = self.make("Gather", self.make("Shape", x), self.constant([0]))
        return self.make("Reshape", x, self.make("Concat", *pieces, axis=0)), new

    def squeeze(self, x, shape):
        at = self.axis(shape)
        if shape[at] == 1 and len(shape) > 1:
            return self.make("Squeeze", x, self.constant([at])), shape[:at] + shape[at + 1 :]
        return (
            (self.make("Unsqueeze", x, self.constant([at])), [*shape[:at], 1, *shape[at:]])
            if len(shape) < 5
            else None
        )

    def combine(self, x, shape):
        fitting = [
            name
            for name, other in self.pool
            if len(other) <= len(shape)
            and all(a in (1, b) for a, b in zip(other[::-1], shape[::-1], strict=False))
        ]
        own = [size if self.random.random() < 0.4 else 1 for size in shape[self.axis(shape) :]]
        array = self.random.choice([values(*own), np.ones(own, np.float32), np.zeros(own, np.float32)])
        other = self.random.choice(fitting) if self.random.random() < 0.5 else self.constant(array)
        return self.make(self.random.choice(["Add", "Mul", "Sub"]), *self.random.sample([x, other], 2)), shape

    def curve(self, x, shape):
        softmax = self.random.random() < 0.5
        return self.make("Softmax", x, axis=self.axis(shape)) if softmax else self.make("Tanh", x), shape

    def concat(self, x, shape):
        at = self.axis(shape)
        other = self.random.choice([name for name, same in self.pool if same == shape])
        return self.make("Concat", x, other, axis=at), [*shape[:at], 2 * shape[at], *shape[at + 1 :]]

    def pick(self, x, shape):
        at = self.axis(shape)
        if len(shape) > 2 and self.random.random() < 0.3:
            return self.make("Gather", x, self.constant(-1), axis=at), shape[:at] + shape[at + 1 :]
        start = self.random.randrange(shape[at])
        bounds = [self.constant([number]) for number in (start, 2**31 - 1, at)]
        return self.make("Slice", x, *bounds), [*shape[:at], shape[at] - start, *shape[at + 1 :]]

    def pad(self, x, shape):
        pads = [int(axis >= 2 and self.random.random() < 0.5) for _ in "ab" for axis in range(len(shape))]
        new = [size + pads[axis] + pads[axis + len(shape)] for axis, size in enumerate(shape)]
        return self.make("Pad", x, self.constant(pads)), new

    def reduce(self, x, shape):
        at, keeps = self.axis(shape), len(shape) < 3 or self.random.random() < 0.5
        new = shape[:at] + [1] * keeps + shape[at + 1 :]
        return self.make("ReduceSum", x, self.constant([at]), keepdims=keeps), new

    def product(self, x, shape):
        if len(shape) in (3, 4):
            kernel = self.constant(values(3, shape[1], *[1] * (len(shape) - 2)))
            return self.make("Conv", x, kernel), [shape[0], 3, *shape[2:]]
        return self.make("MatMul", x, self.constant(values(shape[-1], 3))), [*shape[:-1], 3]

    def model(self):
        steps = [self.transpose, self.reshape, self.combine, self.product] * 2
        steps += [self.squeeze, self.curve, self.concat, self.pick, self.pad, self.reduce]
        while len(self.pool) < 24:
            made = self.random.choice(steps)(*self.random.choice(self.pool[-2:]))
            if made:
                self.pool.append(made)
        declared = [size if self.random.random() < 0.5 else f"d{i}" for i, size in enumerate(self.pool[0][1])]
        outputs = [port(name, [None] * len(shape)) for name, shape in self.pool[11::6]]
        main = graph(self.nodes, [port("x", declared)], outputs, self.weights)
        return helper.make_model(main, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)


def run_elsewhere(path, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(str(path), options).run(None, feeds)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_and_a_simplified_file_agree_with_the_original(tensorsan, tmp_path, seed):
    maker = Maker(seed)
    original = maker.model()
    source, target = tensorsan.save(original), tmp_path / "simple.onnx"
    feeds = {"x": values(*maker.pool[0][1], seed=seed)}
    np.savez(tmp_path / "x.npz", **feeds)
    result = tensorsan.raw("opt", source, "-o", target, "-i", tmp_path / "x.npz")
    assert result.returncode == 0, result.stderr
    simple = onnx.load(target)
    onnx.checker.check_model(simple)
    assert len(simple.graph.node) <= len(original.graph.node)
    assert simple.opset_import == original.opset_import
    run = tensorsan.run(source, feeds)
    for output, expected, rewritten in zip(
        original.graph.output, run_elsewhere(source, feeds), run_elsewhere(target, feeds), strict=True
    ):
        for actual in (run[output.name], rewritten):
            np.testing.assert_allclose(
                actual, expected, atol=1e-3 * (1 + np.abs(expected).max()), strict=True
            )
