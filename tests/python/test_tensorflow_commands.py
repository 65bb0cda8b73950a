"""The commands on TensorFlow and TFLite files, good and bad."""

import numpy as np
import pytest
from tensorflow_builders import (
    BOOL,
    F32,
    Callee,
    constant,
    counter,
    field,
    function,
    graph_def,
    node,
    placeholder,
    variable,
    written,
)
from tflite_builders import Subgraph, accumulator, dense_layer, lite_model

X = placeholder("x", [2])
DENSE = dense_layer(np.ones((3, 2), np.float32), np.ones(3, np.float32))
INDEX, DATA = "variables/variables.index", "variables/variables.data-00000-of-00001"


def lite(*ops, inputs=None):
    g = Subgraph()
    x = g.input("x", [2])
    g.outputs = [g.add(op, inputs or [x], g.tensor(f"y{i}", [2])) for i, op in enumerate(ops)]
    return lite_model(g)


def without(files, name):
    return {path: content for path, content in files.items() if path != name}


def calls(depth, width):
    """Each function calls the next `width` times."""

    def level(i):
        sources = ["x", *(f"c{k}:output:0" for k in range(width))]
        nodes = [node(f"c{k}", f"f{i + 1}" if i < depth else "Neg", sources[k]) for k in range(width)]
        return function(f"f{i}", ["x"], nodes, sources[-1:])

    return graph_def([X, node("y", "f0", "x")], [level(i) for i in range(depth + 1)])


def branches(other):
    functions = [function("same", ["x"], [], ["x"]), function("other", ["x"], [other], ["o:y:0"])]
    choice = node("y", "If", "go", "x", then_branch=Callee("same"), else_branch=Callee("other"))
    return graph_def([X, placeholder("go", [], BOOL), choice], functions)


BAD = {
    "unknown operators": (
        graph_def([X, node("a", "Digamma", "x"), node("y", "EagerPyFunc", "a")]),
        "2 operators that are not supported: 'Digamma' (node 'a'), 'EagerPyFunc' (node 'y')",
    ),
    "an operator that only TFLite has": (graph_def([X, node("y", "_Gelu", "x")]), "'_Gelu' (node 'y')"),
    "a missing node": (graph_def([X, node("y", "Neg", "z")]), "node 'y': the tensor 'z' is undefined"),
    "a missing result": (
        graph_def([X, node("n", "Neg", "x"), node("y", "Neg", "n:3")]),
        "result 3 of node 'n'",
    ),
    "a missing function": (graph_def([X, node("y", "PartitionedCall", "x", f=Callee("f"))]), "'f' is not in"),
    "two of one name": (graph_def([X, X]), "two nodes have the name 'x'"),
    "a cycle": (graph_def([node("a", "Neg", "b"), node("b", "Neg", "a"), node("y", "Neg", "a")]), "a cycle"),
    "an old loop": (
        graph_def([X, node("m", "Merge", "x", "n"), node("n", "NextIteration", "m"), node("y", "Exit", "m")]),
        "enable_control_flow_v2",
    ),
    "shapes that never fit": (
        graph_def([X, constant("c", [1.0] * 3), node("y", "AddV2", "x", "c")]),
        "node 'y' (AddV2)",
    ),
    "branches of two types": (branches(node("o", "IsNan", "x")), "float32 on one path, and bool on another"),
    "recursion": (
        graph_def([X, node("y", "f", "x")], [function("f", ["x"], [node("c", "f", "x")], ["c:y:0"])]),
        "limit of 64",
    ),
    "a million calls": (calls(30, 2), "more nodes than the limit"),
    "a short constant": (
        graph_def(
            [
                node("c", "Const", dtype=F32, value=field(8, field(1, 1) + field(4, b"abc"))),
                node("y", "Neg", "c"),
            ]
        ),
        "needs 4 bytes, and has 3",
    ),
    "a cut graph": (graph_def([X, node("y", "Neg", "x")])[:-3], "cut short"),
    "a graph as text": (b'node {\n  name: "x"\n}\n', "as_text=False"),
    "an escape in a name": (graph_def([X, node("\x1b[2J", "Digamma", "x")]), r"'\x1b[2J'"),
    "a folder of other things": ({"weights.bin": b"1"}, "holds no saved_model.pb"),
    "no checkpoint": (without(counter(), INDEX), "variables.index"),
    "no shard": (without(counter(), DATA), "data-00000-of-00001"),
    "a cut shard": (counter() | {DATA: counter()[DATA][:-1]}, "cut short"),
    "a cut index": (counter() | {INDEX: counter()[INDEX][:-1]}, "cut short"),
    "a shard in Git LFS": (counter() | {DATA: b"version https://git-lfs.github.com/spec/v1\n"}, "Git LFS"),
    "another model's checkpoint": (
        counter() | without(counter(start=[1.0, 2.0]), "saved_model.pb"),
        "its stored value is",
    ),
    "custom operators": (lite("FlexErf", "SVDF"), "'FlexErf' (node 'y0'), 'SVDF' (node 'y1')"),
    "a tensor out of range": (lite("LOG", inputs=[9]), "tensor 9"),
    "a tensor before its operator": (lite("LOG", inputs=[1]), "read before any operator writes it"),
    "a cut TFLite file": (DENSE[: len(DENSE) // 2], "cut short"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_model_is_refused_with_its_name_a_cause_and_a_remedy(tensorsan, tmp_path, name):
    content, cause = BAD[name]
    result = tensorsan.raw("run", written(tmp_path / "given", content))
    assert result.returncode == 2
    assert all(part in result.stderr for part in ["given", cause, "help:"]), result.stderr
    assert "internal" not in result.stderr


@pytest.mark.parametrize(
    "content", [counter(), accumulator(), DENSE, graph_def([X, node("y", "Exp", "x")])], ids=range(4)
)
def test_every_command_takes_the_model_whatever_its_name(tensorsan, tmp_path, content):
    model, converted = written(tmp_path / "model.bin", content), tmp_path / "converted.onnx"
    for command, *flags in [
        ["run", "--self-check"],
        ["check", "--fuzz", "5"],
        ["inspect"],
        ["bench", "--runs", "2"],
        ["convert", "--to", "onnx", "-o", converted],
        ["diff", converted],
        ["opt", "-o", tmp_path / "simple.onnx"],
    ]:
        result = tensorsan.raw(command, model, *flags)
        assert result.returncode == 0, result.stdout + result.stderr


def test_signatures_are_listed_and_chosen(tensorsan, tmp_path):
    model = written(tmp_path / "model", counter())
    assert "serving_default, peek" in tensorsan.raw("inspect", model).stdout
    assert tensorsan.raw("run", model, "--signature", "peek", "-o", tmp_path / "out").returncode == 0
    assert np.load(tmp_path / "out/total.npy") == 5
    refusal = tensorsan.raw("run", model, "--signature", "other")
    assert refusal.returncode == 2
    assert "(--signature): 'peek', 'serving_default'" in refusal.stderr


def squaring(*, ordered):
    """A variable that starts at 1000 and is squared in each run, so that the fourth overflows."""
    nodes = [variable("v", []), constant("start", 1000.0), node("set", "AssignVariableOp", "v", "start"), X]
    nodes += [
        node("init", "NoOp", "^set"),
        node("old", "ReadVariableOp", "v", dtype=F32),
        node("square", "Mul", "old", "old"),
    ]
    nodes += [node("write", "AssignVariableOp", "v", "square"), node("y", "AddV2", "new", "x", "^write")]
    return graph_def(
        [*nodes, node("new", "ReadVariableOp", "v", *(["^write"] if ordered else []), dtype=F32)]
    )


def test_each_case_starts_afresh_and_a_proof_does_not_trust_the_first_value(tensorsan, tmp_path):
    model = written(tmp_path / "graph.pb", squaring(ordered=True))
    assert tensorsan.check(model, None, "--fuzz", "30", "--range", "x=0:1").status == 0
    assert "square" in tensorsan.check(model, None, "--prove", "--range", "x=0:1").text
    assert (
        "square"
        not in tensorsan.check(model, None, "--prove", "--range", "x=0:1", "--range", "v=0:1000").text
    )


def test_a_race_names_both_nodes_and_needs_no_repro(tensorsan, tmp_path):
    model = written(tmp_path / "graph.pb", squaring(ordered=False))
    report = tensorsan.check(model, None, "--repro", tmp_path / "repro", "--html", tmp_path / "page.html")
    (race,) = report.errors
    assert {race["node"], race["other"]["node"]} == {"write", "new"}
    assert "needs no repro" in report.text
