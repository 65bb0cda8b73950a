"""Models and samples for the tests of `convert`, and the checks that every written model must pass."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx_builders import graph, node, port, weight

from tools.peers import onnxruntime_session
from tools.precision.accuracy import rms_error

TARGETS = ("int8", "int8-dynamic", "int4-weights")

# Of the rms error after a few layers. Rounding normal values costs about 0.01 in 8 bits, and 0.08 in 4.
USUAL_ERROR = {"int8": 0.05, "int8-dynamic": 0.04, "int4-weights": 0.17}


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


def normal_samples(*shape, count=16, seed=100):
    return [{"x": normal(*shape, seed=seed + i)} for i in range(count)]


def model(nodes, inputs, outputs, weights=None, *, opset=18, ir=10):
    """The weights are arrays by name."""
    main = graph(nodes, inputs, outputs, [weight(*entry) for entry in (weights or {}).items()])
    return helper.make_model(main, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir)


def perceptron(layers=2, width=64, **versions):
    """Its products are named layer0, layer1 and so on."""
    nodes, weights, last = [], {}, "x"
    for i in range(layers):
        weights |= {
            f"w{i}": normal(width, width, seed=i, scale=width**-0.5),
            f"b{i}": normal(width, seed=i) / 4,
        }
        nodes += [
            node("MatMul", [last, f"w{i}"], [f"p{i}"], name=f"layer{i}"),
            node("Add", [f"p{i}", f"b{i}"], [f"s{i}"]),
            node("Tanh", [f"s{i}"], [last := "y" if i == layers - 1 else f"h{i}"]),
        ]
    return model(nodes, [port("x", ["n", width])], [port("y", ["n", width])], weights, **versions)


def graphs_of(main):
    yield main
    for attribute in (attribute for each in main.node for attribute in each.attribute):
        if attribute.HasField("g"):
            yield from graphs_of(attribute.g)


def write_samples(folder, samples):
    folder.mkdir()
    for number, sample in enumerate(samples):
        np.savez(folder / f"{number}.npz", **sample)
    return folder


def run_elsewhere(path, feeds, *, optimized=True):
    return onnxruntime_session(path, quick=not optimized).run(None, feeds)


@dataclass
class Converted:
    source: Path
    path: Path
    report: dict
    text: str

    def __post_init__(self):
        self.proto = onnx.load(self.path)
        graphs = list(graphs_of(self.proto.graph))
        self.nodes = [each for part in graphs for each in part.node]
        self.constants = {t.name: numpy_helper.to_array(t) for part in graphs for t in part.initializer}
        self.producers = {name: each for each in self.nodes for name in each.output}

    def all(self, op):
        return [each for each in self.nodes if each.op_type == op]

    def kept(self):
        return [each["node"] for entry in self.report["kept"] for each in entry["nodes"]]

    def error_on(self, feeds):
        """The first output's rms error, with ONNX Runtime running both models."""
        return rms_error(run_elsewhere(self.path, feeds)[0], run_elsewhere(self.source, feeds)[0])


def attempt(tensorsan, original, to, samples, *flags):
    """Returns the process, and the folder in which it had to write new.onnx and report.json."""
    source = tensorsan.save(original)
    folder = Path(tempfile.mkdtemp(dir=source.parent))
    data = ["--data", write_samples(folder / "data", samples)] if samples else []
    files = ["-o", folder / "new.onnx", "--json", folder / "report.json"]
    return tensorsan.raw("convert", source, "--to", to, *data, *files, *flags), folder


def convert(tensorsan, original, to, samples, *flags, feeds=None):
    """The new model must be valid, keep the interface, and give in ONNX Runtime what it gives here."""
    source = tensorsan.save(original)
    result, folder = attempt(tensorsan, source, to, samples, *flags)
    assert result.returncode == 0, result.stderr
    report = json.loads((folder / "report.json").read_text())
    new = Converted(source, folder / "new.onnx", report, result.stdout + result.stderr)
    onnx.checker.check_model(new.path, full_check=True)
    assert new.proto.graph.output == original.graph.output
    assert all(each in original.graph.input for each in new.proto.graph.input)
    feeds = feeds or samples[-1]
    ours = tensorsan.run(new.path, feeds).values()
    # A value that lies on a boundary may take either code. MatMulNBits lets a runtime round its data.
    gap = 0.02 if to == "int4-weights" else 0.005
    for optimized in (False, True):
        for actual, expected in zip(ours, run_elsewhere(new.path, feeds, optimized=optimized), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            assert np.array_equal(actual, expected) or rms_error(actual, expected) < gap
    return new
