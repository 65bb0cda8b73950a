"""A healthy model, and the edits that plant a fault in a copy of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.random import Generator
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from tools.outputs import Array, Tensors
from tools.stepwise import Evaluator, Rounding, Trace, graphs_of, name_of

T = TypeVar("T")

# A changed weight is written out with each model, so the largest tables are left alone.
_LARGEST_EDITED_WEIGHT = 4_000_000
# Beyond this a tensor holds an attention mask, by which no fault can be scaled.
_LARGEST_ACTIVATION = 1e4


class NoPlaceError(Exception):
    """The model has no place for this kind of fault."""


@dataclass(frozen=True)
class Site:
    """A node that ran, and the float tensor that it computed from the inputs."""

    node: NodeProto
    shape: tuple[int, ...]
    low: float
    high: float
    rms: float

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)


class Subject:
    """Keeps the weights in one file in `folder`, which all the faulty copies share."""

    def __init__(self, path: Path, feeds: Tensors, folder: Path) -> None:
        self.folder = folder
        self.feeds = feeds
        onnx.save(onnx.load(path), folder / "healthy.onnx", save_as_external_data=True, location="weights")
        self.model = onnx.load(folder / "healthy.onnx", load_external_data=False)
        self.evaluator = Evaluator(folder)
        self.sites: list[Site] = []
        self.lookups: list[tuple[NodeProto, int]] = []  # Each Gather of an input, and its table's length.
        self._live = set(feeds)
        self._traces: dict[Rounding | None, Trace] = {
            None: self.evaluator.run(self.model, feeds, visit=self._survey)
        }

    def healthy(self, rounding: Rounding | None) -> Trace:
        if rounding not in self._traces:
            self._traces[rounding] = self.evaluator.run(self.model, self.feeds, rounding)
        return self._traces[rounding]

    def _survey(self, node: NodeProto, operands: list[Array], results: list[Array]) -> None:
        if node.op_type in ("Shape", "If") or not self._live.intersection(node.input):
            return
        self._live.update(node.output)
        x = results[0]
        if x.dtype == np.float32 and x.size >= 16 and 1e-2 < np.abs(x).max() < _LARGEST_ACTIVATION:
            rms = float(np.sqrt(np.square(x).mean()))
            self.sites.append(Site(node, x.shape, float(x.min()), float(x.max()), rms))
        if node.op_type == "Gather" and node.input[1] in self.feeds:
            self.lookups.append((node, len(operands[0])))


def _weights_of(model: ModelProto) -> dict[str, TensorProto]:
    weights: dict[str, TensorProto] = {}
    for graph in graphs_of(model.graph):
        weights |= {tensor.name: tensor for tensor in graph.initializer}
        weights |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    return weights


class Edit:
    """A copy of a subject's model and inputs."""

    def __init__(self, subject: Subject, rng: Generator) -> None:
        self.subject = subject
        self.rng = rng
        self.model = ModelProto()
        self.model.CopyFrom(subject.model)
        self.feeds = {name: x.copy() for name, x in subject.feeds.items()}
        self.place = ""
        self.weights = _weights_of(self.model)
        self._graph = self.model.graph
        self._position = 0
        self._tensor = ""
        self._added = 0

    def pick(self, choices: Sequence[T]) -> T:
        if not choices:
            raise NoPlaceError
        return choices[int(self.rng.integers(len(choices)))]

    def site(self, suits: Callable[[Site], bool] = lambda site: True) -> Site:
        site = self.pick([site for site in self.subject.sites if suits(site)])
        self.place = name_of(site.node)
        return site

    def node(self, site: Site) -> NodeProto:
        """This copy's node at `site`."""
        graph, position = self._find(site)
        node: NodeProto = graph.node[position]
        return node

    def weight_of(self, site: Site) -> str | None:
        """The name of the node's first float weight."""
        for name in site.node.input:
            weight = self.weights.get(name)
            if weight and weight.data_type == TensorProto.FLOAT:
                return name if 0 < np.prod(weight.dims) <= _LARGEST_EDITED_WEIGHT else None
        return None

    def read_weight(self, name: str) -> Array:
        return self.subject.evaluator.weight(self.weights[name]).copy()

    def write_weight(self, name: str, values: Array) -> None:
        self.weights[name].CopyFrom(numpy_helper.from_array(values, self.weights[name].name))

    def cut(self, site: Site) -> str:
        """Parts the site's tensor from its users, and returns its new name. `add` and `join` follow."""
        self._graph, position = self._find(site)
        self._position = position + 1
        self._tensor = site.node.output[0]
        node = self._graph.node[position]
        node.name = name_of(node)
        node.output[0] = "cut"
        return "cut"

    def add(self, op: str, *operands: str | float | Array, **attributes: Any) -> str:
        """Inserts a node, named like its result. A number stands for a float32 constant."""
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        self._added += 1
        name = f"{op.lower()}.added.{self._added}"
        self._insert(helper.make_node(op, inputs, [name], name=name, **attributes))
        return name

    def constant(self, value: float | Array) -> str:
        values = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        return self.add("Constant", value=numpy_helper.from_array(values))

    def join(self, result: str) -> None:
        """Hands `result` to the users of the tensor that was cut."""
        self._insert(helper.make_node("Identity", [result], [self._tensor], name="join"))

    def _insert(self, node: NodeProto) -> None:
        self._graph.node.insert(self._position, node)
        self._position += 1

    def _find(self, site: Site) -> tuple[GraphProto, int]:
        return next(
            (graph, position)
            for graph in graphs_of(self.model.graph)
            for position, node in enumerate(graph.node)
            if node.output[0] == site.node.output[0]
        )
