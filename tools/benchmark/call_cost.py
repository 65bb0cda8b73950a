"""Times a call on a model of one node, with tensorsan and with ONNX Runtime taking turns in one process."""

import argparse
import os
import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import TensorProto, helper

from tools.paths import ROOT

CALLS = 200


def one_node(op: str, operands: str) -> bytes:
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [4, 4]) for name in [*operands, "y"]]
    graph = helper.make_graph([helper.make_node(op, list(operands), ["y"])], op, ports[:-1], ports[-1:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    return bytes(model.SerializeToString())


def calls_of(op: str, operands: str, threads: int) -> dict[str, Callable[[], object]]:
    import onnxruntime

    import tensorsan
    import tensorsan.onnxruntime

    model = one_node(op, operands)
    feed = {name: np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4) for name in operands}
    native = tensorsan.load(model, threads=threads)
    calls: dict[str, Callable[[], object]] = {}
    for name, runtime in (("ONNX Runtime", onnxruntime), ("drop-in", tensorsan.onnxruntime)):
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        np.testing.assert_allclose(session.run(None, feed)[0], native.run(feed)["y"], atol=1e-6)
        calls[name] = partial(session.run, None, feed)
    return calls | {"native": partial(native.run, feed)}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/call-cost.sh", description=__doc__)
    parser.add_argument("--rounds", type=int, default=200, help=f"each has {CALLS} calls of each engine")
    parser.add_argument("--threads", type=int, default=0, help="default: each engine's own choice")
    options = parser.parse_args()
    if options.rounds < 1 or options.threads < 0:
        parser.error("--rounds counts from 1, and --threads from 0")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.path.insert(0, str(ROOT / "build/python"))

    print("Microseconds for a call on float32[4, 4]: the best round, and the median round.\n")
    print("| node | ONNX Runtime | drop-in | native | drop-in / ONNX Runtime |\n|---|---:|---:|---:|---:|")
    for op, operands in (("Identity", "a"), ("Relu", "a"), ("Add", "ab"), ("MatMul", "ab")):
        calls = calls_of(op, operands, options.threads)
        rounds: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(options.rounds):
            for name, call in calls.items():
                rounds[name].append(timeit.timeit(call, number=CALLS) / CALLS * 1e6)
        cells = [f"{min(times):.2f}, {statistics.median(times):.2f}" for times in rounds.values()]
        ratio = min(rounds["drop-in"]) / min(rounds["ONNX Runtime"])
        print(f"| {op} | {' | '.join(cells)} | {ratio:.2f} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
