"""Models for the tests of `serve`."""

import numpy as np
from onnx_builders import model, node, port, values, weight

TABLE = values(50, 8, seed=1)
PROJECTION = values(8, 16, seed=2)


def write(path, content):
    """The content is a ModelProto, a text or bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if hasattr(content, "SerializeToString"):
        content = content.SerializeToString()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def scaled(factor):
    return model(
        [node("Mul", ["x", "k"], ["y"])], [port("x", ["n", 2])], weights=[weight("k", np.float32(factor))]
    )


def embedder():
    """Its sums are exact in any order. A token past 49 is out of bounds, and a negative gain gives NaN."""
    nodes = [
        node("Gather", ["table", "ids"], ["rows"], name="lookup"),
        node("MatMul", ["rows", "projection"], ["hidden"]),
        node("Sqrt", ["gain"], ["root"], name="root"),
    ]
    inputs = [port("ids", ["batch", "length"], np.int64), port("gain", ["batch", 1])]
    return model(
        nodes, inputs, ["hidden", "root"], [weight("table", TABLE), weight("projection", PROJECTION)]
    )


def embedded(feeds):
    with np.errstate(invalid="ignore"):
        return {"hidden": TABLE[feeds["ids"]] @ PROJECTION, "root": np.sqrt(feeds["gain"])}
