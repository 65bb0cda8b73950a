"""Input files of each format, behind the four bytes that arrays.cc describes."""

import io
import itertools

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx_builders import values

EXTENSIONS = ["", ".npy", ".npz", ".csv", ".json", ".pb"]
SHAPES = 8
CONTAINERS = 6

ARRAYS = [
    *(np.abs(values(2, 3)).astype(code) for code in "?bBhHiIlLefd"),
    np.float32(1.5),
    np.float64([np.nan, -np.inf, 1e300]),
    values(2, 2, 2).astype(">f8", order="F"),
    values(1, 3, 2, 2),
    np.zeros((0, 3, 1000000), np.int16, order="F"),
    np.array([["a", "héllo"], ["", "😀"]], order="F"),
    np.array(["ab"], ">U2"),
    np.array([b"a\xff", b""]),
    np.zeros(2, [("a", "i4")]),
    np.complex64([1]),
]

TABLES = [
    "1,2,3\n4,5,6\n",
    "1.5\r\n-2e3\r\nnan\r\n\r\n",
    '\ufeffTitle\n"a";"b, c";"d\ne"\n;m;s\n1,5;\u22122,25;3\n;;\n4;5;6;\n',
    ",0,1,2\n0,0.5,true,+1\n1,18446744073709551615,-0,inf\n",
    "# comment\n1 2  3 4\n5 6 7 8\n",
    "a\tb\n1,234\t#N/A\n",
    "1|2\r3|4\r",
]

DOCUMENTS = [
    "1.5",
    "[[1, 2, 3], [4, 5, 6]]",
    "[[[true, false], [NaN, -Infinity]]]",
    '{"x": [[], []], /* spare */ "y": [18446744073709551615]}',
    '{"x": ["a\\u00e9\\"", "1e3", "nan"], "z": null}',
    '{"x": [[1], [2, 3], []]}',
    '{"x.0": [1, 2], "x.1": [[3]]}',
    '{"x": null}',
    '{"1": 0.5, "-7": 2}',
    '{"x": {"1": 0.5, "2": 2}}',
    '{"x.keys": [1, 2], "x.values": [3, 4], "x.present": true}',
    f'{{"x.elements": [1, 2], "x.table": [{[0, 2, 2, 1, 2] + [0] * 30}]}}',
]


def npy(array, version):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asarray(array), version)
    return file.getvalue()


def npz(save, *unnamed, **named):
    file = io.BytesIO()
    save(file, *unnamed, **named)
    return file.getvalue()


def tensor_protos():
    yield numpy_helper.from_array(values(2, 3))
    yield helper.make_tensor("x", TensorProto.STRING, [2], [b"a", b""])
    for name in ("FLOAT", "DOUBLE", "INT64", "UINT64", "BOOL", "BFLOAT16", "FLOAT8E5M2", "INT4", "UINT2"):
        yield helper.make_tensor("x", getattr(TensorProto, name), [2, 3], [1, 0, 1, 1, 0, 0])


def files():
    for array, version in zip(ARRAYS, itertools.cycle([(1, 0), (2, 0), (3, 0)])):
        yield ".npy", npy(array, version)
    for save in (np.savez, np.savez_compressed):
        yield ".npz", npz(save, values(2, 3))
        yield ".npz", npz(save, x=np.array(["a", "bc"]), y=np.int32([1, 2]), spare=values(1))
    for text, extension in itertools.product(TABLES, (".csv", "")):
        yield extension, text.encode()
    yield ".csv", TABLES[0].encode("utf-16")
    for text, extension in itertools.product(DOCUMENTS, (".json", "")):
        yield extension, text.encode()
    for tensor in tensor_protos():
        yield ".pb", tensor.SerializeToString()


def seeds():
    for serial, (extension, content) in enumerate(files()):
        for choices in [
            *((TensorProto.FLOAT, 0, container) for container in range(CONTAINERS)),
            (TensorProto.STRING, 0, 0),
            (serial % 29, serial % SHAPES, 0),
        ]:
            yield bytes([EXTENSIONS.index(extension), *choices]) + content
