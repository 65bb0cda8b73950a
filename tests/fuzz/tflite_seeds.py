"""Small TFLite files, and one for each builtin operator with operands that may well not suit it."""

import numpy as np
import tflite_builders as lite

BUILTINS = 210


def with_operator(code, operands):
    g = lite.Subgraph()
    tensors = {
        "image": lambda: g.input("image", [-1, 4, 4, 2]),
        "filter": lambda: g.weight("filter", np.ones((2, 1, 1, 2), np.float32)),
        "list": lambda: g.weight("list", np.int32([1, 2])),
        "axis": lambda: g.input("axis", [], "int32"),
    }
    options = {i: np.int32(1) for i in range(6)}
    g.outputs = [g.add(code, [tensors[name]() for name in operands], g.tensor("y", [1]), options=options)]
    return lite.lite_model(g)


def seeds():
    yield from [
        lite.accumulator(),
        lite.accumulator(initialized=False),
        lite.doubling_loop(),
        lite.sparse_weights(),
    ]
    codings = [(0.5, 1, 0), ([0.1, 0.2], [0, 0], 0), (0.25, -3, 0)]
    yield lite.dense_layer(np.ones((2, 3), np.int8), np.ones(2, np.int32), codings=codings)
    for extras in ["peepholes", "projection", "norms", "coupled"]:
        yield lite.lstm(lite.lstm_weights(extras), steps=2, clip=1)
    for code in range(BUILTINS):
        for operands in ["image filter", "image list list list", "image axis", "list filter image"]:
            yield with_operator(code, operands.split())
