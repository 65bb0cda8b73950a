"""Writes GraphDefs and SavedModels from their wire format, so that the light tests need no TensorFlow."""

import struct
from dataclasses import dataclass

import numpy as np

DATA_TYPES = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "object": 7, "int64": 9, "bool": 10}
RESOURCE = 20
F32, I32, BOOL = np.dtype(np.float32), np.dtype(np.int32), np.dtype(bool)


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, list):
        return b"".join(field(number, item) for item in value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def entries(number, mapping):
    return field(number, [field(1, key) + field(2, value) for key, value in mapping.items()])


@dataclass
class Shape:
    """None is a free size, or with no sizes at all a free rank."""

    sizes: list | None

    def encoded(self):
        if self.sizes is None:
            return field(3, 1)
        return field(2, [field(1, -1 if size is None else size) for size in self.sizes])


@dataclass
class Callee:
    name: str


def tensor(array):
    head = field(1, DATA_TYPES[array.dtype.name]) + field(2, Shape(list(array.shape)).encoded())
    return head + (field(8, list(array.flat)) if array.dtype == object else field(4, array.tobytes()))


def attribute(value, *, listed=False):
    if isinstance(value, list):
        return field(1, b"".join(attribute(item, listed=True) for item in value))
    if isinstance(value, np.dtype):
        return field(6, DATA_TYPES[value.name])
    if isinstance(value, np.ndarray):
        return field(8, tensor(value))
    if isinstance(value, Shape):
        return field(7, value.encoded())
    if isinstance(value, Callee):
        return field(9 if listed else 10, field(1, value.name))
    if isinstance(value, bytes):  # Already encoded.
        return value
    return field({str: 2, int: 3, float: 4, bool: 5}[type(value)], value)


def node(name, op, *inputs, **attributes):
    encoded = {key: attribute(value) for key, value in attributes.items()}
    return field(1, name) + field(2, op) + field(3, list(inputs)) + entries(5, encoded)


def constant(name, value, dtype=None):
    value = np.asarray(value, dtype or (np.float32 if np.asarray(value).dtype.kind == "f" else np.int32))
    return node(name, "Const", value=value, dtype=value.dtype)


def placeholder(name, sizes, dtype=F32):
    return node(name, "Placeholder", dtype=dtype, shape=Shape(sizes))


def variable(name, sizes, dtype=F32):
    return node(name, "VarHandleOp", dtype=dtype, shape=Shape(sizes), shared_name=name)


def function(name, arguments, nodes, results, effects=()):
    """A node's result is spelt "node:output:0" here."""
    outputs = {f"result_{i}": result for i, result in enumerate(results)}
    signature = (
        field(1, name) + field(2, [field(1, x) for x in arguments]) + field(3, [field(1, y) for y in outputs])
    )
    return (
        field(1, signature)
        + field(3, nodes)
        + entries(4, outputs)
        + entries(6, {name: name for name in effects})
    )


def graph_def(nodes, functions=()):
    return field(1, list(nodes)) + (field(2, field(1, list(functions))) if functions else b"")


def debug_info(traces):
    """`traces` has the (file, line) frames of each "node@function", the outermost first."""
    files = sorted({path for frames in traces.values() for path, _ in frames})
    encoded = {
        name: field(1, [field(1, files.index(path)) + field(2, line) for path, line in frames])
        for name, frames in traces.items()
    }
    return field(1, files) + entries(2, encoded)


def table_block(pairs):
    block, last = b"", b""
    for key, value in pairs:
        shared = next(
            (i for i, (a, b) in enumerate(zip(key, last, strict=False)) if a != b), min(len(key), len(last))
        )
        block += varint(shared) + varint(len(key) - shared) + varint(len(value)) + key[shared:] + value
        last = key
    return block + struct.pack("<II", 0, 1)


def checkpoint(arrays):
    """The index and the data. Checksums are left as zeros."""
    data, rows = b"", [(b"", field(1, 1))]
    for key, array in sorted(arrays.items()):
        kind = field(1, DATA_TYPES[array.dtype.name]) + field(2, Shape(list(array.shape)).encoded())
        rows.append((key.encode(), kind + field(4, len(data)) + field(5, array.nbytes)))
        data += array.tobytes()
    index = b""

    def append(pairs):
        nonlocal index
        block = table_block(pairs)
        handle = varint(len(index)) + varint(len(block))
        index += block + bytes(5)
        return handle

    first = append(rows)
    footer = append([]) + append([(b"\xff", first)])
    return index + footer.ljust(40, b"\0") + struct.pack("<Q", 0xDB4775248B80FB57), data


def saved_model(nodes, signatures, *, functions=(), variables=None):
    """The folder's files. A signature is ({input: (node, dtype, sizes)}, {output: node})."""
    nodes, saver, files = list(nodes), b"", {}
    if variables:
        keys = {f"{name}/.ATTRIBUTES/VARIABLE_VALUE": value for name, value in variables.items()}
        nodes += [
            placeholder("saver_filename", [], np.dtype(object)),
            constant("keys", list(keys), object),
            constant("slices", [""] * len(keys), object),
            node("restored", "RestoreV2", "saver_filename", "keys", "slices"),
            *(
                node(f"set_{name}", "AssignVariableOp", name, f"restored:{i}")
                for i, name in enumerate(variables)
            ),
            node("restore_all", "NoOp", *(f"^set_{name}" for name in variables)),
        ]
        saver = field(3, field(1, "saver_filename:0") + field(3, "restore_all"))
        files["variables/variables.index"], files["variables/variables.data-00000-of-00001"] = checkpoint(
            keys
        )

    def signature(inputs, outputs):
        fed = {
            key: field(1, f"{name}:0") + field(2, DATA_TYPES[dtype.name]) + field(3, Shape(sizes).encoded())
            for key, (name, dtype, sizes) in inputs.items()
        }
        return entries(1, fed) + entries(2, {key: field(1, name) for key, name in outputs.items()})

    meta = field(1, field(4, "serve")) + field(2, graph_def(nodes, functions)) + saver
    meta += entries(5, {name: signature(*ports) for name, ports in signatures.items()})
    return files | {"saved_model.pb": field(1, 1) + field(2, meta)}


def written(path, content):
    """Writes a file, or a folder from a dict."""
    for name, data in content.items() if isinstance(content, dict) else [("", content)]:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(data)
    return path


def counter(*, start=5.0):
    """Adds its input to a variable, and gives the total times a weight."""
    step = function(
        "step",
        ["x", "total", "gain"],
        [
            node("add", "AssignAddVariableOp", "total", "x", dtype=F32),
            node("now", "ReadVariableOp", "total", "^add", dtype=F32),
            node("factor", "ReadVariableOp", "gain", dtype=F32),
            node("scaled", "Mul", "now:value:0", "factor:value:0"),
        ],
        ["scaled:z:0"],
        ["add"],
    )
    nodes = [
        *(variable(name, sizes) for name, sizes in [("total", []), ("gain", [2])]),
        placeholder("x", []),
        node("call", "StatefulPartitionedCall", "x", "total", "gain", f=Callee("step")),
        node("peek", "ReadVariableOp", "total", dtype=F32),
    ]
    signatures = {
        "serving_default": ({"x": ("x", F32, [])}, {"y": "call:0"}),
        "peek": ({}, {"total": "peek:0"}),
    }
    values = {"total": np.array(start, F32), "gain": np.array([1, 10], F32)}
    return saved_model(nodes, signatures, functions=[step], variables=values)


def counting_loop(name, carried, body_nodes, results, *, effects=()):
    """The nodes and functions of a While over `i` up to "n". The carried results start at number 2."""
    arguments = ["i", "n", *carried]
    step = [constant("one", 1), node("next", "AddV2", "i", "one:output:0"), *body_nodes]
    functions = [
        function(f"{name}_cond", arguments, [node("less", "Less", "i", "n")], ["less:z:0"]),
        function(f"{name}_body", arguments, step, ["next:z:0", "n", *results], effects),
    ]
    callees = {"cond": Callee(f"{name}_cond"), "body": Callee(f"{name}_body")}
    return [
        constant(f"{name}_start", 0),
        node(name, "While", f"{name}_start", "n", *carried, **callees),
    ], functions
