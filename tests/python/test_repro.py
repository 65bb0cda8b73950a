"""`check --repro`: the result is small and standard, and shows the same fault."""

import json
import shlex

import numpy as np
import onnx
import pytest
from onnx_builders import assert_refused, graph, model, node, port, values, weight
from test_zoo import plant_in_weight, plant_square_root

from tools.peers import load_onnxruntime
from tools.zoo.catalog import MODELS


class Repro:
    """Writes one, and checks what holds for all."""

    def __init__(self, tensorsan, folder, source, feeds, *flags):
        self.original = tensorsan.check(source, feeds, "--repro", folder, *flags).errors[0]
        self.manifest = json.loads((folder / "repro.json").read_text())
        self.path = folder / self.manifest["model"]
        self.graph = onnx.load(self.path).graph
        self.ops = [made.op_type for made in self.graph.node if made.op_type != "Constant"]
        self.feeds = {name: np.load(folder / file) for name, file in self.manifest["inputs"].items()}
        onnx.checker.check_model(self.path, full_check=True)
        self.run_on_peer = load_onnxruntime(self.path, self.feeds)

        result = tensorsan.raw(*shlex.split(self.manifest["command"])[1:], "--json", "-", cwd=folder)
        assert result.returncode == 1, result.stderr
        self.finding = json.loads(result.stdout)["findings"][0]
        for key in ("kind", "severity", "node", "op", "source"):
            assert self.finding[key] == self.original[key]

    def peer_output(self):
        return next(iter(self.run_on_peer().values()))


def chain(*ops, shape=(4, 6, 8)):
    names = ["x", *(f"t{i}" for i in range(len(ops) - 1)), "y"]
    nodes = [node(op, [names[i]], [names[i + 1]], name=op.lower()) for i, op in enumerate(ops)]
    return model(nodes, [port("x", shape)])


def one_negative(shape=(4, 6, 8)):
    x = np.ones(shape, np.float32)
    x[2, 3, 5] = -2
    return {"x": x}


def test_nan_shrinks_to_one_node_and_element(tensorsan, tmp_path):
    repro = Repro(tensorsan, tmp_path / "repro", chain("Tanh", "Sqrt", "Exp", "Neg"), one_negative())
    assert (repro.ops, repro.manifest["nodes"], repro.manifest["original_nodes"]) == (["Sqrt"], 1, 4)
    np.testing.assert_allclose(repro.feeds["t0"], [[[np.tanh(-2)]]], rtol=1e-5)
    assert np.isnan(repro.peer_output()).all()


def test_faulty_input_is_kept(tensorsan, tmp_path):
    feeds = one_negative()
    feeds["x"][1, 1, 1] = np.nan
    repro = Repro(tensorsan, tmp_path / "repro", chain("Tanh", "Exp"), feeds)
    assert (repro.finding["node"], repro.ops, repro.feeds["x"].size) == ("x", ["Tanh"], 1)


@pytest.mark.parametrize(("dtype", "flags"), [(np.float16, []), (np.float32, ["--as", "fp16"])])
def test_silent_overflow_keeps_its_consequence(tensorsan, tmp_path, dtype, flags):
    nodes = [
        node("Neg", ["x"], ["h"]),
        node("Mul", ["h", "h"], ["square"], name="square", doc_string="norm.py(7): forward"),
        node("ReduceMean", ["square", "axes"], ["mean"]),
        node("Sqrt", ["mean"], ["root"]),
        node("Div", ["h", "root"], ["normed"]),
        node("Tanh", ["normed"], ["y"]),
    ]
    x = (values(4, 6, 8) + 4).astype(dtype)
    x[3, 2, 1] = 300
    source = model(nodes, [port("x", x.shape, dtype)], weights=[weight("axes", [-1])])
    repro = Repro(tensorsan, tmp_path / "repro", source, {"x": x}, *flags)
    assert (repro.finding["kind"], repro.finding["source"]) == ("overflow", "norm.py:7")
    assert repro.ops == ["Mul", "ReduceMean", "Sqrt", "Div"]
    assert repro.feeds["h"].tolist() == [[[-300]]]


def test_index_out_of_bounds_keeps_the_tables_length(tensorsan, tmp_path):
    nodes = [node("Abs", ["ids"], ["i"]), node("Gather", ["table", "i"], ["e"]), node("Tanh", ["e"], ["y"])]
    source = model(nodes, [port("ids", [2, 4], np.int64)], weights=[weight("table", values(10, 16))])
    repro = Repro(tensorsan, tmp_path / "repro", source, {"ids": np.array([[1, 9, 3, 4], [5, 6, 12, 0]])})
    assert (repro.ops, repro.feeds["i"].tolist()) == (["Gather"], [[12]])
    assert list(repro.graph.initializer[0].dims) == [10, 1]
    with pytest.raises(Exception, match="out of data bounds"):
        repro.run_on_peer()


def test_shape_fault_loads_and_fails_in_the_run(tensorsan, tmp_path):
    nodes = [node("Tanh", ["x"], ["h"]), node("Reshape", ["h", "traced"], ["r"]), node("Neg", ["r"], ["y"])]
    source = model(nodes, [port("x", ["batch", 6])], weights=[weight("traced", [1, 2, 3])])
    repro = Repro(tensorsan, tmp_path / "repro", source, {"x": values(2, 6)})
    assert repro.ops == ["Reshape"]
    with pytest.raises(Exception, match="cannot be reshaped"):
        repro.run_on_peer()


@pytest.mark.parametrize("stops", [False, True])
def test_fault_on_a_late_trip_of_a_loop_in_a_branch(tensorsan, tmp_path, stops):
    faulty = node("Gather", ["x", "trip"], ["row"]) if stops else node("Sqrt", ["next"], ["row"])
    body = graph(
        [node("Sub", ["carried", "step"], ["next"]), faulty],
        [port("trip", [], np.int64), port("going", [], bool), port("carried")],
        ["going", "next", "row"],
    )
    taken = graph([node("Loop", ["trips", "", "x"], ["last", "rows"], body=body)], outputs=["rows"])
    nodes = [node("If", ["flag"], ["y"], then_branch=taken, else_branch=graph([], outputs=["x"]))]
    weights = [weight("step", np.float32(1)), weight("trips", 6)]
    source = model(nodes, [port("x", [3]), port("flag", [], bool)], weights=weights)
    feeds = {"x": np.array([9, 3.5, 8], np.float32), "flag": np.array(True)}
    repro = Repro(tensorsan, tmp_path / "repro", source, feeds)
    assert repro.ops == [faulty.op_type]
    assert repro.feeds["trip"] == 3 if stops else repro.feeds["next"].tolist() == [-0.5]


def test_only_an_earlier_repro_is_replaced(tensorsan, tmp_path):
    folder = tmp_path / "repro"
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    Repro(tensorsan, folder, chain("Tanh", "Sqrt"), one_negative())
    Repro(tensorsan, folder, chain("Sqrt", "Tanh"), one_negative())
    assert {path.name for path in folder.iterdir()} == {"notes.txt", "repro.json", "repro.onnx", "x.npy"}

    (folder / "x.npy").write_text("edited")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    inputs = tensorsan.input_flags(one_negative())
    result = tensorsan.raw("check", tensorsan.save(chain("Log")), *inputs, "--repro", folder)
    assert_refused(result, "'x.npy', which would be lost")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.zoo
@pytest.mark.parametrize(("name", "plant"), [("ocr-det", plant_square_root), ("magika", plant_in_weight)])
def test_fault_in_a_real_model(tensorsan, tmp_path, name, plant):
    source = onnx.load(MODELS[name].fetch())
    plant(source.graph)
    repro = Repro(tensorsan, tmp_path / "repro", source, MODELS[name].inputs("small"))
    assert len(repro.ops) == 1
    assert sum(feed.size for feed in repro.feeds.values()) <= 100
    assert np.isnan(repro.peer_output()).any()
