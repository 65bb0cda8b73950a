"""What every model that `convert` writes in 16 bits must satisfy."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from tools.outputs import relative_error
from tools.peers import load_onnxruntime
from tools.stepwise import Evaluator, graphs_of

NARROW = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


@dataclass
class Converted:
    path: Path
    model: onnx.ModelProto
    report: dict
    text: str
    types: dict  # Of the first result of each node that the sample reaches.

    @property
    def nodes(self):
        return [node for graph in graphs_of(self.model.graph) for node in graph.node]

    @property
    def casts(self):
        return [node for node in self.nodes if node.op_type == "Cast"]

    @property
    def wide(self):
        """The nodes that give float32, casts aside."""
        computing = [node.name for node in self.nodes if node.op_type not in ("Cast", "Constant")]
        return {name for name in computing if name in self.types and self.types[name] == np.float32}

    @property
    def narrow_share(self):
        """Of the elements of the float weights in the file."""
        weights = [weight for graph in graphs_of(self.model.graph) for weight in graph.initializer]
        narrow, wide = (
            sum(np.prod(weight.dims) for weight in weights if weight.data_type in types)
            for types in (NARROW, [TensorProto.FLOAT])
        )
        return narrow / (narrow + wide)


def assert_close(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for name, want in expected.items():
        got = actual[name].astype(np.float32) if want.dtype == np.float32 else actual[name]
        assert relative_error(got, want) <= tolerance, name


def convert(tensorsan, model, feeds, *flags, to="fp16", expected=None):
    """Converts, and holds the result against onnx.checker, `check`, true 16 bits and ONNX Runtime."""
    source = tensorsan.save(model)
    path = tensorsan._fresh(f"{to}.onnx")
    report = path.with_suffix(".json")
    inputs = tensorsan.input_flags(feeds)
    result = tensorsan.raw("convert", source, "--to", to, *inputs, "-o", path, "--json", report, *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    onnx.checker.check_model(path, full_check=True)
    expected = expected or load_onnxruntime(source, feeds)()

    written = onnx.load(path)
    converted = Converted(path, written, json.loads(report.read_text()), result.stdout, {})
    if "--narrow-io" not in flags:
        assert port_types(written) == port_types(onnx.load(source, load_external_data=False))
    elif to == "fp16":
        feeds = {name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in feeds.items()}
    checked = tensorsan.check(path, feeds)
    assert (checked.status, checked.errors) == (0, []), checked.text

    def note_type(node, _, results):
        converted.types[node.name] = results[0].dtype

    tolerance = converted.report["tolerance"]
    assert_close(Evaluator(path.parent).run(written, feeds, visit=note_type).outputs, expected, tolerance)
    assert_close(tensorsan.run(path, feeds), expected, tolerance)
    if to == "fp16":  # ONNX Runtime has no bfloat16 arithmetic on a CPU.
        assert_close(load_onnxruntime(path, feeds)(), expected, tolerance)
    return converted


def port_types(model):
    return [
        (port.name, port.type.tensor_type.elem_type) for port in (*model.graph.input, *model.graph.output)
    ]
