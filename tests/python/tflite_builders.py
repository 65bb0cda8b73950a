"""Writes TFLite files field by field, so that the light tests need no converter."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np

TYPES = {"float32": 0, "float16": 1, "int32": 2, "uint8": 3, "int64": 4, "bool": 6, "int8": 9, "resource": 13}
CODES = {
    "ADD": 0,
    "CONV_2D": 3,
    "DEPTHWISE_CONV_2D": 4,
    "DEQUANTIZE": 6,
    "FULLY_CONNECTED": 9,
    "MAX_POOL_2D": 17,
}
CODES |= {
    "MUL": 18,
    "RESHAPE": 22,
    "SOFTMAX": 25,
    "SVDF": 27,
    "CUSTOM": 32,
    "PAD": 34,
    "GATHER": 36,
    "LSTM": 44,
}
CODES |= {"LESS": 58, "LOG": 73, "QUANTIZE": 114, "IF": 118, "WHILE": 119, "DENSIFY": 124, "CALL_ONCE": 129}
CODES |= {"VAR_HANDLE": 142, "READ_VARIABLE": 143, "ASSIGN_VARIABLE": 144, "DYNAMIC_UPDATE_SLICE": 151}
OPTION_TYPES = {"LSTM": 71}  # LiteRT needs them, and we do not.
VALID, RELU6, TANH = np.int8(1), np.int8(3), np.int8(4)


def encoded(builder, value):
    """A table is a dict by field number. NumPy's scalars and arrays tell the types of numbers."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        builder.Prep(16, value.nbytes)
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [encoded(builder, item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    children = {slot: encoded(builder, x) for slot, x in value.items() if not isinstance(x, np.generic)}
    builder.StartObject(max(value, default=0) + 1)
    for slot, x in value.items():
        if slot in children:
            builder.PrependUOffsetTRelativeSlot(slot, children[slot], 0)
        else:
            getattr(builder, f"Prepend{x.dtype.name.capitalize()}Slot")(slot, x.item(), None)
    return builder.EndObject()


@dataclass
class Subgraph:
    tensors: list = field(default_factory=list)
    operators: list = field(default_factory=list)
    inputs: list = field(default_factory=list)
    outputs: list = field(default_factory=list)

    def tensor(self, name, shape=(), dtype="float32", *, data=None, coding=None, more=None):
        """`coding` is (scales, zero points, axis). A size of -1 is free."""
        table = {
            0: np.abs(np.int32(shape)).astype(np.int32),
            1: np.int8(TYPES[dtype]),
            3: name,
            7: np.int32(shape),
        }
        if coding:
            table[4] = {
                2: np.float32(coding[0]).ravel(),
                3: np.int64(coding[1]).ravel(),
                6: np.int32(coding[2]),
            }
        self.tensors.append((table | (more or {}), data))
        return len(self.tensors) - 1

    def input(self, *arguments, **options):
        self.inputs.append(self.tensor(*arguments, **options))
        return self.inputs[-1]

    def weight(self, name, array, **options):
        return self.tensor(name, array.shape, array.dtype.name, data=array, **options)

    def add(self, op, inputs, *outputs, options=None):
        """Gives the first output. An operator is a code, a name in CODES, or the name of a custom one."""
        self.operators.append((op, inputs, outputs, options or {}))
        return outputs[0] if outputs else None


def lite_model(*subgraphs, signatures=None):
    """A signature is (subgraph number, {input: tensor}, {output: tensor})."""
    ops = sorted({op for subgraph in subgraphs for op, *_ in subgraph.operators})
    buffers = [{}]

    def tensor(table, data):
        if data is None:
            return table
        buffers.append({0: np.frombuffer(data.tobytes(), np.uint8)})
        return table | {2: np.uint32(len(buffers) - 1)}

    def operator(op, inputs, outputs, options):
        return {
            0: np.uint32(ops.index(op)),
            1: np.int32(inputs),
            2: np.int32(outputs),
            3: np.uint8(OPTION_TYPES.get(op, 0)),
            4: options,
        }

    def aliases(tensors):
        return [{0: name, 1: np.uint32(number)} for name, number in tensors.items()]

    graphs = [
        {
            0: [tensor(*pair) for pair in subgraph.tensors],
            1: np.int32(subgraph.inputs),
            2: np.int32(subgraph.outputs),
            3: [operator(*parts) for parts in subgraph.operators],
        }
        for subgraph in subgraphs
    ]
    codes = [
        {3: np.int32(op)} if isinstance(op, int) else {1: op, 3: np.int32(CODES.get(op, 32))} for op in ops
    ]
    offered = [
        {0: aliases(inputs), 1: aliases(outputs), 2: name, 4: np.uint32(number)}
        for name, (number, inputs, outputs) in (signatures or {}).items()
    ]
    builder = flatbuffers.Builder()
    builder.Finish(encoded(builder, {0: np.uint32(3), 1: codes, 2: graphs, 4: buffers, 7: offered}), b"TFL3")
    return bytes(builder.Output())


def dense_layer(weights, bias, *, codings=None):
    """`codings` are those of the input, the weights and the output, for a model in int8."""
    g, dtype = Subgraph(), "int8" if codings else "float32"
    first, middle, last = codings or [None] * 3
    x = g.input("x", [-1, weights.shape[1]], dtype, coding=first)
    sums = codings and (first[0] * np.float32(middle[0]), np.zeros(len(bias)), 0)
    operands = [x, g.weight("w", weights, coding=middle), g.weight("b", bias, coding=sums)]
    g.outputs = [
        g.add(
            "FULLY_CONNECTED",
            operands,
            g.tensor("y", [-1, len(bias)], dtype, coding=last),
            options={0: RELU6},
        )
    ]
    return lite_model(g)


def accumulator(*, initialized=True):
    """Adds its input to a variable, and gives the total."""
    main, start = Subgraph(), Subgraph()
    handles = [
        g.add("VAR_HANDLE", [], g.tensor("handle", [], "resource"), options={1: "total"})
        for g in (main, start)
    ]
    start.add("ASSIGN_VARIABLE", [handles[1], start.weight("first", np.float32([1, 2]))])
    if initialized:
        main.add("CALL_ONCE", [], options={0: np.int32(1)})
    before = main.add("READ_VARIABLE", [handles[0]], main.tensor("before", [2]))
    main.outputs = [main.add("ADD", [before, main.input("x", [2])], main.tensor("y", [2]))]
    main.add("ASSIGN_VARIABLE", [handles[0], *main.outputs])
    return lite_model(main, start)


def doubling_loop():
    """Doubles its input until it is at least 100. The signature "twice" is the body alone."""
    main, condition, body = Subgraph(), Subgraph(), Subgraph()
    callees = {0: np.int32(1), 1: np.int32(2)}
    main.outputs = [main.add("WHILE", [main.input("x", [1])], main.tensor("y", [1]), options=callees)]
    operands = [condition.input("v", [1]), condition.weight("limit", np.float32([100]))]
    condition.outputs = [condition.add("LESS", operands, condition.tensor("small", [1], "bool"))]
    body.outputs = [body.add("ADD", [body.input("v", [1])] * 2, body.tensor("doubled", [1]))]
    signatures = {"grow": (0, {"seed": 0}, {"tree": 1}), "twice": (2, {"one": 0}, {"two": 1})}
    return lite_model(main, condition, body, signatures=signatures)


def sparse_weights():
    """Adds a 2 x 4 matrix of 1 x 2 blocks, of which two are stored."""
    g = Subgraph()
    present = {
        0: np.int8(1),
        2: np.uint8(3),
        3: {0: np.uint8([0, 1, 2])},
        4: np.uint8(1),
        5: {0: np.int32([1, 0])},
    }
    sparsity = {0: np.int32([0, 1, 2]), 1: np.int32([1]), 2: [{1: np.int32(2)}, present, {1: np.int32(2)}]}
    stored = g.tensor("w", [2, 4], data=np.float32([1, 2, 3, 4]), more={6: sparsity})
    dense = g.add("DENSIFY", [stored], g.tensor("dense", [2, 4]))
    g.outputs = [g.add("ADD", [g.input("x", [2, 4]), dense], g.tensor("y", [2, 4]))]
    return lite_model(g)


def lstm_weights(extras):
    cells, width, outputs = 4, 3, 2 if extras == "projection" else 4
    shapes = {1 + i: (cells, width) for i in range(4)} | {5 + i: (cells, outputs) for i in range(4)}
    shapes |= dict.fromkeys(
        [*range(12, 16), *{"peepholes": range(9, 12), "norms": range(20, 24)}.get(extras, [])], (cells,)
    )
    shapes |= {16: (outputs, cells), 17: (outputs,)} if extras == "projection" else {}
    rng = np.random.default_rng(0)
    return {
        i: rng.standard_normal(shape, np.float32)
        for i, shape in shapes.items()
        if extras != "coupled" or i not in (1, 5, 12)
    }


def lstm(weights, *, steps, clip):
    """`weights` has the inputs 1 to 8 and 12 to 15, and may have others. The batch is one."""
    g = Subgraph()
    cells, width = weights[2].shape
    inputs = [g.weight(f"w{i}", weights[i]) if i in weights else -1 for i in range(24)]
    inputs[0] = g.input("x", [1, steps, width])
    outputs = weights[6].shape[1]
    inputs[18:20] = [
        g.tensor(name, [1, size], more={5: np.uint8(1)}) for name, size in [("h", outputs), ("c", cells)]
    ]
    g.outputs = [
        g.add("LSTM", inputs, g.tensor("y", [1, steps, outputs]), options={0: TANH, 1: np.float32(clip)})
    ]
    return lite_model(g)
