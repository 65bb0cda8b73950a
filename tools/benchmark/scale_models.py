"""Models of any size, each of which strains one part of loading and running. All map `x` to `y`."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.helper import make_node

WIDTH = 512  # A square matrix of it takes 1 MiB.


def _row(name: str) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, WIDTH])


def _constant(name: str, value: ArrayLike) -> TensorProto:
    return numpy_helper.from_array(np.asarray(value), name)


def _graph(nodes: Sequence[NodeProto], constants: Sequence[TensorProto], rank: int = 2) -> GraphProto:
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * rank)
    return helper.make_graph(nodes, "scale", [_row("x")], [result], constants)


def _links(count: int) -> list[str]:
    return ["x", *(f"link{i}" for i in range(1, count)), "y"]


def chain(size: int, _: Path) -> GraphProto:
    """`size` element-wise nodes in a row. The input and two constants are used all along it."""
    turns = [("Sub", ["offset"]), ("Tanh", []), ("Add", ["x"]), ("Mul", ["factor"])]
    links = _links(size)
    nodes = [make_node(turns[i % 4][0], [links[i], *turns[i % 4][1]], [links[i + 1]]) for i in range(size)]
    return _graph(nodes, [_constant("offset", np.float32(0.25)), _constant("factor", np.float32(0.5))])


def wide(size: int, _: Path) -> GraphProto:
    """`size` branches of two nodes, all alive until one `Sum` joins them."""
    nodes = [make_node("Mul", ["x", f"factor{i}"], [f"product{i}"]) for i in range(size)]
    nodes += [make_node("Tanh", [f"product{i}"], [f"term{i}"]) for i in range(size)]
    nodes.append(make_node("Sum", [f"term{i}" for i in range(size)], ["y"]))
    return _graph(nodes, [_constant(f"factor{i}", np.float32(0.5 + i / size)) for i in range(size)])


def loop(size: int, _: Path) -> GraphProto:
    """A `Loop` of `size` trips, each of which adds a row to the result."""
    trip = helper.make_tensor_value_info("trip", TensorProto.INT64, [])
    more, again = (helper.make_tensor_value_info(name, TensorProto.BOOL, []) for name in ("more", "again"))
    nodes = [
        make_node("Identity", ["more"], ["again"]),
        make_node("Add", ["before", "x"], ["after"]),
        make_node("Tanh", ["after"], ["row"]),
    ]
    body = helper.make_graph(nodes, "body", [trip, more, _row("before")], [again, _row("after"), _row("row")])
    whole = make_node("Loop", ["trips", "true", "x"], ["last", "y"], body=body)
    return _graph([whole], [_constant("trips", np.int64(size)), _constant("true", True)], rank=3)


def weights(size: int, path: Path) -> GraphProto:
    """`size` layers, each with 1 MiB of its own in a file beside the model.

    The matrices are orthogonal, so at any depth `y` depends on `x` and on each of them.
    """
    random = np.random.default_rng(0)
    orthogonal = np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0].astype("<f4")
    data = path.with_name(f"{path.name}.data")
    links, nodes, matrices = _links(size), [], []
    with data.open("wb") as file:
        for i in range(size):
            matrix = TensorProto(name=f"matrix{i}", data_type=TensorProto.FLOAT, dims=orthogonal.shape)
            matrix.data_location = TensorProto.EXTERNAL
            place = {"location": data.name, "offset": file.tell(), "length": orthogonal.nbytes}
            for key, value in place.items():
                matrix.external_data.add(key=key, value=str(value))
            file.write(orthogonal[random.permutation(WIDTH)].tobytes())
            matrices.append(matrix)
            nodes.append(make_node("MatMul", [links[i], matrix.name], [f"product{i}"]))
            nodes.append(make_node("Tanh", [f"product{i}"], [links[i + 1]]))
    return _graph(nodes, matrices)


FAMILIES: dict[str, Callable[[int, Path], GraphProto]] = {
    family.__name__: family for family in (chain, wide, loop, weights)
}


def write(family: str, size: int, path: Path) -> None:
    graph = FAMILIES[family](size, path)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    path.write_bytes(model.SerializeToString())
