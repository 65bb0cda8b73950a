"""A damaged, foreign or unsupported model is refused quickly, with its name, the cause and a remedy."""

import gzip
import io
import os
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper
from onnx_builders import (
    assert_refused,
    call,
    damaged_copies,
    echo,
    function,
    graph,
    model,
    node,
    port,
    referring,
    values,
    weight,
)

INPUT = port("x", [2, 3])
CONDITION = port("c", [], np.bool_)
NEGATE = node("Neg", ["x"], ["y"], "negate")
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def inspect(tensorsan, path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    return tensorsan.raw("inspect", path, timeout=20)


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, "content")
    return buffer.getvalue()


def with_weight(**fields):
    return model([], weights=[TensorProto(**{"name": "y", "data_type": TensorProto.FLOAT, **fields})])


def with_external_weight(**entries):
    entries = [{"key": key, "value": str(value)} for key, value in entries.items()]
    return with_weight(dims=[2], data_location=TensorProto.EXTERNAL, external_data=entries)


def with_sparse_weight(indices, shape):
    proto = model([])
    parts = weight("y", np.float32([1])), weight("", np.int64(indices))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, shape))
    return proto


def with_functions(count, body):
    """Function 0 negates; `body` gives the nodes of each later one from the name of the one before."""
    functions = [function(f"F{i + 1}", body(f"F{i}")) for i in range(count)]
    return model([call(f"F{count}")], [INPUT], functions=[function("F0", [NEGATE]), *functions])


def branching(nodes, output="y", **others):
    branch = graph(nodes, outputs=[output])
    return node("If", ["c"], ["y"], **{"then_branch": branch, "else_branch": graph([], [], ["x"]), **others})


def without_opsets(proto):
    del proto.opset_import[:]
    return proto


FOREIGN = {
    "empty": b"",
    "Git LFS": LFS_POINTER,
    "HTML": b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>",
    "JSON": b'{"error": "not found"}',
    "text file": b"Entry not found",
    "text form of ONNX": str(echo()).encode(),
    "PyTorch": zipped("model/data.pkl"),
    "zip archive": zipped("model.onnx"),
    ".npz": zipped("x.npy"),
    "pickle": pickle.dumps([1, 2]),
    "safetensors": (8).to_bytes(8, "little") + b'{"a":{}}',
    "GGUF": b"GGUF\3\0\0\0",
    "HDF5": b"\x89HDF\r\n\x1a\n",
    "gzip": gzip.compress(echo().SerializeToString()),
    "tar archive": tarfile.TarInfo("model.onnx").tobuf(),
    "of another kind": bytes(100),
    "cut short": echo().SerializeToString()[:20],
    "no graph": b"\x08\x0a",
}

BROKEN = {
    "'nowhere', which is undefined": model([node("Neg", ["nowhere"], ["y"])]),
    "output 'z' is undefined": model([NEGATE], [INPUT], ["z"]),
    "no outputs": model([NEGATE], [INPUT], []),
    "'y' is defined twice": model([NEGATE, NEGATE], [INPUT]),
    "'a' -> 'y' -> 'a'": model([node("Neg", ["y"], ["a"]), node("Neg", ["a"], ["y"])]),
    "cycle": model([branching([node("Neg", ["y"], ["t"])], "t")], [INPUT, CONDITION]),
    "opset import": without_opsets(echo()),
    "at least 2 operands": model([node("Add", ["x"], ["y"])], [INPUT]),
    "'alpha' must be a float": model([node("Elu", ["x"], ["y"], alpha="1")], [INPUT]),
    "'colour' is not known": model([node("Neg", ["x"], ["y"], colour=1)], [INPUT]),
    "'transpose_b' is not known": model([node("MatMul", ["x", "x"], ["y"], transpose_b=1)], [INPUT]),
    "'channels_last' is not": model([node("GlobalMaxPool", ["x"], ["y"], channels_last=1)], [INPUT]),
    "Fused (1 node": model([node("Fused", ["x"], ["y"])], [INPUT]),
    "exactly one value": model([node("Constant", [], ["y"], value_int=1, value_float=1.0)]),
    "'else_branch' is missing": model([branching([NEGATE], else_branch=None)], [INPUT, CONDITION]),
    "must take 2": model([node("Loop", [], ["y"], body=graph([NEGATE]))], [INPUT]),
    "in no function": model(
        [referring(node("Elu", ["x"], ["y"]), "alpha", "a", AttributeProto.FLOAT)], [INPUT]
    ),
    "input 'x': it is a sparse": model([NEGATE], [helper.make_sparse_tensor_value_info("x", 1, None)]),
    "input 'x': its element type complex64": model([NEGATE], [port("x", [1], np.complex64)]),
    "more axes than the limit": model([NEGATE], [port("x", [1] * 33)]),
    "7 bytes, but float32[2] needs 8": with_weight(dims=[2], raw_data=bytes(7)),
    "1 element, but float32[1099511627776]": with_weight(dims=[2**40], float_data=[1]),
    "negative dimension": with_weight(dims=[-1, -2], raw_data=bytes(8)),
    "too large": with_weight(dims=[2**40, 2**40]),
    "unknown element type 99": with_weight(data_type=99),
    "sparse index 4 is out of bounds": with_sparse_weight([4], [2, 2]),
    "sparse index 2 is out of bounds": with_sparse_weight([[0, 2]], [2, 2]),
    "sparse tensors need more memory": with_sparse_weight([0], [2**30]),
    "is recursive": model(
        [call("A")], [INPUT], functions=[function("A", [call("B")]), function("B", [call("A")])]
    ),
    "function calls nest deeper than the limit of 64": with_functions(64, lambda name: [call(name)]),
    "functions needs more memory than the limit of 512": with_functions(
        15, lambda name: [call(name, ["x"], ["t" * 50_000]), call(name, ["t" * 50_000], ["y"])]
    ),
    "more nodes than the limit": with_functions(
        40, lambda name: [call(name, ["x"], ["t"]), call(name, ["t"], ["y"])]
    ),
    r"'\x1b[31m'": model([node("Neg", ["\x1b[31m"], ["y"])]),
}


@pytest.mark.parametrize(("phrase", "content"), (FOREIGN | BROKEN).items(), ids=[*FOREIGN, *BROKEN])
def test_the_cause_is_named(tensorsan, tmp_path_factory, phrase, content):
    path = tmp_path_factory.mktemp("bad") / "bad.onnx"
    assert_refused(inspect(tensorsan, path, content), str(path), phrase)


def test_one_message_lists_every_missing_operator(tensorsan, tmp_path):
    nodes = [
        node("First", ["x"], ["a"]),
        node("First", ["x"], ["b"]),
        call("Used", ["x"], ["d"]),
        branching([node("Second", ["x"], ["y"], domain="com.vendor")]),
    ]
    functions = [function("Used", [node("Third", ["x"], ["y"])]), function("Idle", [node("Fourth", [], [])])]
    result = inspect(tensorsan, tmp_path / "m.onnx", model(nodes, [INPUT, CONDITION], functions=functions))
    assert_refused(result, "3 operators", "First (2 nodes", "com.vendor.Second", "Third")
    assert "Fourth" not in result.stderr


def test_the_deepest_calls_and_the_highest_rank_are_accepted(tensorsan):
    x = values(2, 3)
    assert (tensorsan.run(with_functions(63, lambda name: [call(name)]), {"x": x})["y"] == -x).all()
    x = x.reshape([1] * 30 + [2, 3])
    assert (tensorsan.run(model([NEGATE], [port("x", x.shape)]), {"x": x})["y"] == -x).all()


def test_subgraphs_may_nest_64_deep_and_no_deeper(tensorsan, tmp_path):
    """Functions get around the protobuf library's own limit on nesting."""

    def nested(calls, extra):
        def body(name):
            return [branching([branching([call(name, ["x", "c"])])])]

        functions = [function(f"F{i + 1}", body(f"F{i}"), ["x", "c"]) for i in range(calls)]
        functions.append(function("F0", [branching([NEGATE]) if extra else NEGATE], ["x", "c"]))
        return model([call(f"F{calls}", ["x", "c"])], [INPUT, CONDITION], functions=functions)

    x = values(2, 3)
    assert (tensorsan.run(nested(32, False), {"x": x, "c": np.array(True)})["y"] == -x).all()
    assert_refused(inspect(tensorsan, tmp_path / "m.onnx", nested(32, True)), "subgraphs nest deeper")


@pytest.mark.parametrize(
    ("entries", "phrase"),
    [
        ({}, "no valid location"),
        ({"location": "absent.bin"}, "'absent.bin' is missing"),
        ({"location": "../outer.bin"}, "outside the model's folder"),
        ({"location": "..\\outer.bin"}, "outside the model's folder"),
        ({"location": "{root}/outer.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "up/outer.bin"}, "outside the model's folder"),
        ({"location": "."}, "not a regular file"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "pointer.bin"}, "Git LFS"),
        ({"location": "data.bin", "offset": 1}, "too short"),
        ({"location": "data.bin", "offset": 2**63 - 1}, "too short"),
        ({"location": "data.bin", "offset": -4}, "offset"),
        ({"location": "data.bin", "length": 4}, "needs 8 bytes"),
    ],
)
def test_bad_external_data(tensorsan, tmp_path, entries, phrase):
    folder = tmp_path / "export"
    folder.mkdir()
    (tmp_path / "outer.bin").write_bytes(bytes(8))
    (folder / "data.bin").write_bytes(bytes(8))
    (folder / "pointer.bin").write_bytes(LFS_POINTER)
    (folder / "link.bin").symlink_to(tmp_path / "outer.bin")
    (folder / "up").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    proto = with_external_weight(**{key: str(value).format(root=tmp_path) for key, value in entries.items()})
    assert_refused(inspect(tensorsan, folder / "m.onnx", proto), "weight 'y'", phrase)


def varied_model():
    leak = referring(node("LeakyRelu", ["x"], ["y"]), "alpha", "slope", AttributeProto.FLOAT)
    nodes = [
        node("Gemm", ["x", "w", "b"], ["g"], transB=1, doc_string="net.py(3): forward"),
        node("Pad", ["g"], ["p"], pads=[0, 1, 0, 1], value=1.0),
        node("Slice", ["p"], ["s"], starts=[1], ends=[4], axes=[1]),
        call("Leak", ["s"], ["l"], slope=0.5),
        node("Split", ["l"], ["u", "v"], axis=1, split=[1, 2]),
        branching([node("Softmax", ["v"], ["t"], axis=0)], "t"),
    ]
    weights = [weight("w", values(2, 3)), helper.make_tensor("c", TensorProto.BOOL, [], [True])]
    proto = model(nodes, [INPUT], ["y", "u"], weights, opset=9, functions=[function("Leak", [leak])])
    proto.graph.sparse_initializer.append(
        helper.make_sparse_tensor(weight("b", np.float32([1])), weight("", np.int64([1])), [2])
    )
    return proto


def test_no_damage_causes_a_crash_or_a_hang(tensorsan, tmp_path):
    flags = tensorsan.input_flags({"x": values(2, 3)})
    path = tensorsan.save(varied_model())
    assert tensorsan.raw("run", path, *flags).returncode == 0
    for content in damaged_copies(path.read_bytes(), 200, seed=1):
        path.write_bytes(content)
        result = tensorsan.raw("run", path, *flags, "-o", tmp_path, timeout=20)
        assert "internal error" not in result.stderr
