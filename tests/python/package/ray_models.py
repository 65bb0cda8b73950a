"""Models for the tests of tensorsan.ray, and the comparison with a check in one process."""

import json

import numpy as np
import onnx
from onnx_builders import model, node, port, weight


def gated_log():
    """A negative element gives NaN, and one above 89 a harmless infinity."""
    nodes = [
        node("Log", ["x"], ["y"], name="log"),
        node("Exp", ["x"], ["grown"], name="exp"),
        node("Reciprocal", ["grown"], ["gate"], name="gate"),
    ]
    return model(nodes, [port("x", ["n", "width"])], ["y", "gate"])


def embedding():
    """Token 0 is zeros, which cannot be normalised. In fp16, token 7 overflows."""
    table = np.arange(16, dtype=np.float32).reshape(8, 2)
    table[0], table[7] = 0, 300
    nodes = [
        node("Gather", ["table", "tokens"], ["rows"], name="embed"),
        node("Mul", ["rows", "rows"], ["squares"], name="square"),
        node("ReduceSum", ["squares", "last"], ["sums"], name="sum"),
        node("Div", ["squares", "sums"], ["y"], name="divide"),
    ]
    weights = [weight("table", table), weight("last", [2])]
    return model(nodes, [port("tokens", ["n", "length"], np.int64)], weights=weights)


def with_external_data(folder):
    """y = x * scale + shift, with an initializer in a subfolder and a constant in a file of its own."""

    def stored(name, value, location):
        tensor = weight(name, np.full(4, value, np.float32))
        (folder / location).parent.mkdir(parents=True, exist_ok=True)
        (folder / location).write_bytes(tensor.raw_data)
        onnx.external_data_helper.set_external_data(tensor, location)
        tensor.ClearField("raw_data")
        return tensor

    nodes = [
        node("Constant", [], ["shift"], value=stored("shift", 1, "shift.bin")),
        node("Mul", ["x", "scale"], ["scaled"]),
        node("Add", ["scaled", "shift"], ["y"]),
    ]
    proto = model(nodes, [port("x", ["n", 4])], weights=[stored("scale", 3, "weights/scale.bin")])
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


def summary(report):
    """All that does not depend on which sample stands for a finding."""
    whole = json.loads(report.to_json())
    fields = ("kind", "severity", "node", "runs", "in_gradient", "suppressed")
    return {
        "runs": whole.get("runs", 1),
        "findings": [tuple(finding[name] for name in fields) for finding in whole["findings"]],
        "headroom": {entry["node"]: entry["peak"] for entry in whole.get("headroom", ())},
        "loss_scales": whole.get("loss_scales"),
        "ranges": whole.get("ranges"),
    }
