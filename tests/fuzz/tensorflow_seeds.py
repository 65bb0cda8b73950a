"""Small graphs and SavedModels, and a node for each name in the rules, with operands that may not suit it."""

import re

import numpy as np
from tensorflow_builders import (
    BOOL,
    F32,
    I32,
    Callee,
    Shape,
    constant,
    counter,
    counting_loop,
    debug_info,
    field,
    function,
    graph_def,
    node,
    placeholder,
    variable,
)

from tools.paths import ROOT

OPERANDS = {
    "image": [placeholder("image", [None, 4, 4, 2])],
    "any": [placeholder("any", None)],
    "filter": [constant("filter", np.ones((1, 1, 2, 2)))],
    "pair": [constant("pair", [1, 2])],
    "pairs": [constant("pairs", [[0, 1], [1, 1]])],
    "n": [placeholder("n", [], I32)],
    "v": [variable("v", [2])],
    "list": [constant("two", 2), node("list", "TensorListReserve", "two", "two", element_dtype=F32)],
}
CALLS = [
    "image filter",
    "image pair pair pair",
    "image n",
    "pair filter image",
    "image pair pairs",
    "any any",
]


def operators():
    sources = sorted((ROOT / "src/formats/tensorflow/rules").glob("*.cc"))
    tables = [path.read_text().rpartition("Rules() {")[2] for path in sources]
    return sorted(set(re.findall(r'"([A-Z]\w+)"', "".join(tables))))


def attributes_of(op):
    if re.search("Conv|Pool", op):
        return {"strides": [1, 2, 2, 1], "ksize": [1, 2, 2, 1], "padding": "SAME", "dilations": [1] * 4}
    if "StridedSlice" in op:
        return {"begin_mask": 1, "shrink_axis_mask": 2, "ellipsis_mask": 0, "new_axis_mask": 0}
    counts = {"num": 2, "num_split": 2, "block_size": 2} if re.search("Split|Unpack|Depth", op) else {}
    return counts | {"element_dtype" if "List" in op else "dtype": F32, "axis": 1, "shape": Shape([None, 2])}


def control_flow():
    row = node("row", "Cast", "i", DstT=F32)
    for body in [
        [row, node("set", "TensorListSetItem", "list", "i", "row:y:0")],
        [row, node("set", "TensorListPushBack", "list", "row:y:0")],
        [node("set", "TensorListPopBack", "list", "i")],
    ]:
        loop, functions = counting_loop("loop", ["list"], body, ["set:output_handle:0"])
        yield graph_def(
            [*OPERANDS["n"], *OPERANDS["list"], *loop, node("y", "TensorListStack", "loop:2")], functions
        )
    write = function("write", ["v", "x"], [node("set", "AssignVariableOp", "v", "x")], ["x"], ["set"])
    read = function("read", ["v", "x"], [node("get", "ReadVariableOp", "v", dtype=F32)], ["get:value:0"])
    nodes = [*OPERANDS["v"], *OPERANDS["n"], placeholder("x", [2]), placeholder("go", [], BOOL)]
    nodes += [node("a", "If", "go", "v", "x", then_branch=Callee("write"), else_branch=Callee("read"))]
    nodes += [node("b", "Case", "n", "v", "a", branches=[Callee("read"), Callee("write"), Callee("read")])]
    yield graph_def([*nodes, node("check", "Assert", "go"), node("y", "Neg", "b", "^check")], [write, read])


def seeds():
    files = counter()
    parts = ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
    lines = debug_info({"add@step": [("model.py", 3)]})
    yield b"".join(field(3 + i, content) for i, content in enumerate([*map(files.get, parts), lines]))
    yield from control_flow()
    for op in operators():
        stateful = ["v pair pair", "v n image"] if re.search("Var|Assign|Resource", op) else None
        for call in ["list n image", "list pair pair"] if "List" in op else stateful or CALLS:
            operands = [part for name in dict.fromkeys(call.split()) for part in OPERANDS[name]]
            yield graph_def(
                [*operands, node("y", op, *call.split(), **attributes_of(op)), node("z", "Identity", "y")]
            )
