"""Models and processes for the tests of the Python package."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from onnx_builders import graph, model, node, port, values, weight

import tensorsan

PACKAGE_PATH = str(Path(tensorsan.__file__).parent.parent)


def python(*arguments, cwd=None, timeout=600, **environment):
    """Runs a Python that can import the package."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": PACKAGE_PATH} | environment,
        timeout=timeout,
    )


def output_of(*arguments, **options):
    result = python(*arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def script(folder, text, name="script.py"):
    (folder / name).write_text(textwrap.dedent(text))
    return folder / name


def saved(folder, proto, name="model.onnx"):
    (folder / name).write_bytes(proto.SerializeToString())
    return folder / name


def unary(op, dtype=np.float32):
    return model([node(op, ["x"], ["y"], name=op.lower())], [port("x", ["n"], dtype)])


def square():
    return model([node("Mul", ["x", "x"], ["y"], name="square")], [port("x", ["n"])])


def layer(width=64, seed=1):
    nodes = [node("MatMul", ["x", "w"], ["h"], name="product"), node("Relu", ["h"], ["y"], name="relu")]
    return model(nodes, [port("x", ["n", width])], weights=[weight("w", values(width, width, seed=seed))])


def lookup():
    gather = node("Gather", ["table", "x"], ["y"], name="embed")
    return model([gather], [port("x", ["n"], np.int64)], weights=[weight("table", values(4))])


def endless():
    """A loop of `trips` trips, which is a long run if they are many."""
    body = graph(
        [node("Identity", ["go"], ["again"]), node("Sin", ["v"], ["next"])],
        [port("i", [], np.int64), port("go", [], bool), port("v", [64])],
        [port("again", [], bool), port("next", [64])],
    )
    loop = node("Loop", ["trips", "", "start"], ["y"], body=body)
    return model([loop], [port("trips", [], np.int64)], weights=[weight("start", values(64))])
