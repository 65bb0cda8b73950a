"""String tensors: what moves them gives ONNX Runtime's answer, and arithmetic refuses them."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx_builders import assert_refused, echo, graph, model, node, port, values, weight
from test_onnx_writer import rewrite

WORDS = np.array([["", "naïve", "日本語"], ["🙂" * 100, 'a"\\\n\x1b', "naïve"]], object)
TEXT = port("s", ["n", 3], object)


def text(name, words):
    return weight(name, np.array(words, object))


MOVES = model(
    [
        node("Identity", ["s"], ["same"]),
        node("Reshape", ["s", "flat"], ["row"]),
        node("Transpose", ["s"], ["turned"]),
        node("Concat", ["row", "labels"], ["joined"], axis=0),
        node("Gather", ["labels", "ids"], ["picked"]),
        node("Gather", ["labels", "order"], ["folded"]),
        node("Slice", ["joined", "one", "flat"], ["middle"]),
        node("Split", ["joined"], ["front", "back"], num_outputs=2),
        node("Expand", ["labels", "shape"], ["spread"]),
        node("Tile", ["labels", "two"], ["tiled"]),
        node("ScatterElements", ["labels", "order", "folded"], ["scattered"]),
        node("Constant", [], ["naive"], value_string="naïve"),
        node("Constant", [], ["listed"], value_strings=["x", ""]),
        node("Equal", ["s", "naive"], ["matches"]),
        node("Where", ["matches", "labels", "s"], ["chosen"]),
        node("Shape", ["s"], ["shape"]),
        node(
            "Loop",
            ["trips", "", "start"],
            ["looped", "stacked"],
            body=graph(
                [node("Gather", ["last", "order"], ["next"]), node("Identity", ["last"], ["seen"])],
                [port("trip", [], np.int64), port("going", [], bool), port("last", [3], object)],
                [port("going", [], bool), port("next", [3], object), port("seen", [3], object)],
            ),
        ),
    ],
    [TEXT, port("ids", [2], np.int64)],
    [
        *(
            port(name, None, object)
            for name in [
                "same",
                "turned",
                "picked",
                "folded",
                "middle",
                "front",
                "back",
                "spread",
                "tiled",
                "scattered",
                "listed",
            ]
        ),
        *(port(name, None, object) for name in ("chosen", "looped", "stacked")),
        port("matches", None, bool),
    ],
    [
        text("labels", ["cat", "", "dog" * 100]),
        text("start", ["a", "b", "c"]),  # ONNX Runtime gets `labels` wrong if the loop shares it.
        *(weight(name, [value]) for name, value in {"flat": -1, "one": 1, "two": 2}.items()),
        weight("order", [2, 0, 1]),
        weight("trips", 4),
    ],
    opset=19,
)
FEEDS = {"s": WORDS.astype(str), "ids": np.array([2, -3])}


def peer(source, feeds):
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    return [output.tolist() for output in session.run(None, feeds)]


@pytest.mark.parametrize("flags", [[], ["--reference"], ["--self-check"]], ids=str)
def test_operators_move_strings(tensorsan, flags):
    outputs = tensorsan.run(MOVES, FEEDS, *flags)
    assert [output.tolist() for output in outputs.values()] == peer(MOVES.SerializeToString(), FEEDS)


def test_no_strings_at_all(tensorsan):
    assert tensorsan.run(echo(["n", 3], object), {"x": np.empty((0, 3), "U1")})["y"].shape == (0, 3)


def test_strings_survive_the_writer_the_optimiser_and_the_text_ir(tensorsan, tmp_path):
    expected = peer(MOVES.SerializeToString(), FEEDS)
    assert peer(rewrite([MOVES], tmp_path)[0], FEEDS) == expected
    path = tensorsan.save(MOVES)
    assert tensorsan.raw("opt", path, "-o", tmp_path / "opt.onnx").returncode == 0
    assert peer(tmp_path / "opt.onnx", FEEDS) == expected
    listing = tmp_path / "model.ir"
    listing.write_text(tensorsan.raw("inspect", path, "--ir").stdout)
    assert tensorsan.raw("run", listing, *tensorsan.input_flags(FEEDS), "-o", tmp_path).returncode == 0
    assert np.load(tmp_path / "chosen.npy").tolist() == expected[-4]


@pytest.mark.parametrize(
    "flags", [[], ["--as", "fp16"], ["--fuzz", "20"], ["--prove"], ["--html", "report.html"]], ids=str
)
@pytest.mark.parametrize("feeds", [FEEDS, None], ids=["given", "generated"])
def test_every_check_takes_strings(tensorsan, tmp_path, flags, feeds):
    result = tensorsan.raw(
        "check", tensorsan.save(MOVES), *tensorsan.input_flags(feeds), *flags, cwd=tmp_path
    )
    assert result.returncode == 0, result.stdout + result.stderr


def classifier(first, labels=("no", "yes", "maybe")):
    nodes = [first, node("ArgMax", ["t"], ["best"], axis=1), node("Gather", ["labels", "best"], ["y"])]
    return model(nodes, [port("x", [2, 3])], [port("y", None, object)], [text("labels", labels)])


def test_a_fault_is_followed_into_a_label(tensorsan, tmp_path):
    x = np.float32([[1, 2, 3], [300, 400, -1]])
    report = tensorsan.check(classifier(node("Sqrt", ["x"], ["t"])), {"x": x}, "--repro", tmp_path / "repro")
    assert [(error["kind"], error["node"]) for error in report.errors] == [("nan", "t")]
    assert "Gather (a string)" in report.text
    square = classifier(node("Mul", ["x", "x"], ["t"]))
    assert [error["kind"] for error in tensorsan.check(square, {"x": x}, "--as", "fp16").errors] == [
        "overflow"
    ]
    # Both classes have one label, so the overflow changes nothing.
    square = classifier(node("Mul", ["x", "x"], ["t"]), ["same", "same", "other"])
    assert not tensorsan.check(square, {"x": x}, "--as", "fp16").errors


def test_a_bad_index_into_strings_is_reproduced(tensorsan, tmp_path):
    report = tensorsan.check(MOVES, FEEDS | {"ids": np.array([0, 3])}, "--repro", tmp_path / "repro")
    assert [error["kind"] for error in report.errors] == ["out-of-bounds"]
    (piece,) = (tmp_path / "repro").rglob("*.onnx")
    assert TensorProto.STRING in {
        *(tensor.data_type for tensor in onnx.load(piece).graph.initializer),
        *(given.type.tensor_type.elem_type for given in onnx.load(piece).graph.input),
    }


def test_diff_compares_text(tensorsan):
    def diff(labels):
        pair = [tensorsan.save(classifier(node("Neg", ["x"], ["t"]), each)) for each in (list("abc"), labels)]
        return tensorsan.raw("diff", *pair, *tensorsan.input_flags({"x": values(2, 3)}))

    assert diff(list("abc")).returncode == 0
    result = diff(list("xyz"))
    assert result.returncode == 1 and "'z' where the first model has 'c'" in result.stdout, result


REFUSERS = [
    *(
        node(op, ["s"], ["y"])
        for op in ["Neg", "Relu", "Not", "Softmax", "ReduceMax", "ArgMax", "NonZero", "Dropout"]
    ),
    *(
        node(op, ["s", "s"], ["y"])
        for op in ["Add", "Less", "Max", "BitwiseAnd", "MatMul", "Gather", "Reshape", "Pow"]
    ),
    node("Equal", ["s", "ids"], ["y"]),
    node("Concat", ["s", "ids"], ["y"], axis=0),
    node("Where", ["s", "ids", "ids"], ["y"]),
    node("ScatterElements", ["s", "ids", "s"], ["y"], reduction="add"),
    node("EyeLike", ["ids"], ["y"], dtype=TensorProto.STRING),
]


@pytest.mark.parametrize("refuser", REFUSERS, ids=lambda refuser: refuser.op_type)
def test_other_operators_refuse_strings(tensorsan, refuser):
    source = tensorsan.save(model([refuser], [port("s", [2, 2], object), port("ids", [2, 2], np.int64)]))
    result = tensorsan.raw("run", source)
    assert result.returncode == 2 and "string" in result.stderr and "internal" not in result.stderr, result


@pytest.mark.parametrize("fields", [{"raw_data": b"\xff" * 8}, {"string_data": [b"a", b"b"]}], ids=str)
def test_a_weight_must_hold_its_strings(tensorsan, fields):
    stored = TensorProto(name="y", data_type=TensorProto.STRING, dims=[1], **fields)
    assert_refused(tensorsan.raw("run", tensorsan.save(model([], weights=[stored]))), "string")


def test_files_of_strings(tensorsan, tmp_path):
    words = WORDS.astype(str)
    np.save(tmp_path / "swapped.npy", np.asfortranarray(words.astype(words.dtype.newbyteorder())))
    np.savez_compressed(tmp_path / "packed.npz", x=words)
    np.save(tmp_path / "bytes.npy", np.char.encode(words))
    (tmp_path / "words.json").write_text(json.dumps(words.tolist()))
    (tmp_path / "words.pb").write_bytes(text("x", WORDS).SerializeToString())
    for path in sorted(tmp_path.iterdir()):
        assert tensorsan.run(echo(None, object), path)["y"].tolist() == words.tolist(), path

    (tmp_path / "digits.json").write_text('["1", "nan"]')
    assert tensorsan.run(echo(None, object), tmp_path / "digits.json")["y"].tolist() == ["1", "nan"]
    assert tensorsan.run(echo(None, object), {"x": np.array([b"\xff", b"ab"])})["y"].tolist() == [
        b"\xff",
        b"ab",
    ]
    source = tensorsan.save(echo(None, object))
    assert_refused(tensorsan.raw("run", source, *tensorsan.input_flags({"x": values(2)})), "give strings")
    surrogate = tensorsan.input_flags({"x": np.array(["\ud800"])})
    assert_refused(tensorsan.raw("run", source, *surrogate), "no Unicode character")


def test_a_sparse_weight_is_otherwise_empty(tensorsan):
    source = model([node("Identity", ["w"], ["y"])])
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(text("w", ["a"]), weight("", [1]), [3]))
    assert tensorsan.run(source)["y"].tolist() == ["", "a", ""]
