"""ONNX Runtime and OpenVINO behind one signature, with their telemetry off."""

import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tools.outputs import Tensors

Inference = Callable[[], Tensors]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def import_peer(name: str) -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then uses a stub.
    return importlib.import_module(name)


def onnxruntime_session(model: Path | bytes, threads: int = 1, *, quick: bool = False) -> Any:
    """A `quick` one is for keeping by the hundred: it optimises nothing, and holds no memory between runs."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if quick:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load_onnxruntime(model: Path, feeds: Tensors, threads: int = 1) -> Inference:
    session = onnxruntime_session(model, threads)
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, session.run(names, feeds), strict=True))


def load_openvino(model: Path, feeds: Tensors, threads: int = 1) -> Inference:
    openvino = import_peer("openvino")
    core = openvino.Core()
    graph = core.read_model(model)
    # It is at its fastest when it knows the shapes.
    graph.reshape({name: openvino.PartialShape(list(value.shape)) for name, value in feeds.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    compiled = core.compile_model(graph, "CPU", settings)
    request = compiled.create_infer_request()
    names = [(name, port) for port in compiled.outputs for name in port.get_names()]

    def infer() -> Tensors:
        results = request.infer(feeds, share_inputs=True, share_outputs=True)
        return {name: results[port] for name, port in names}

    return infer


PEERS = {"onnxruntime": load_onnxruntime, "openvino": load_openvino}
