"""Counts the nodes that `tensorsan opt`, onnxsim and onnxslim leave."""

import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx
import onnx.inliner

from tools.benchmark.engines import ORACLE, TENSORSAN, EngineError, Job, call, package_version
from tools.outputs import Tensors, mismatches
from tools.paths import program
from tools.stepwise import graphs_of

SIMPLIFIERS = ("onnxsim", "onnxslim")


@dataclass
class Nodes:
    """Each tool is in either `left` or `failures`."""

    model: str
    original: int
    left: dict[str, int] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def count_nodes(path: Path) -> int:
    """Those of subgraphs and functions too. A Constant is a weight by another name, and does not count."""
    model = onnx.load(path, load_external_data=False)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    return sum(node.op_type != "Constant" for graph in graphs_of(model.graph) for node in graph.node)


def _simplify(tool: str, job: Job, expected: Tensors) -> int:
    """The result counts only if ONNX Runtime gets the original's outputs from it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        if tool == TENSORSAN.name:
            call(program(), "opt", job.model, "-o", path)
        else:
            call(sys.executable, "-m", tool, job.model, path)
        if wrong := mismatches(ORACLE.time_with_outputs(replace(job, model=path), 1)[1], expected):
            raise EngineError(wrong[0])
        return count_nodes(path)


def _remembered(tool: str, job: Job, expected: Tensors) -> int:
    """The peers are slow, so their counts stay beside the model, and go when it is made anew."""
    note = job.model.with_name(f"nodes-{tool}-{package_version(tool)}.txt")
    if not note.is_file() or not note.read_text().isdigit():
        note.write_text(str(_simplify(tool, job, expected)))
    return int(note.read_text())


def measure_nodes(job: Job) -> Nodes:
    result = Nodes(job.name, count_nodes(job.model))
    expected = ORACLE.time_with_outputs(job, 1)[1]
    for tool in (TENSORSAN.name, *SIMPLIFIERS):
        try:
            result.left[tool] = (_remembered if tool in SIMPLIFIERS else _simplify)(tool, job, expected)
        except EngineError as error:
            result.failures[tool] = str(error)
    return result
