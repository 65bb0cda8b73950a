"""A large matrix product as a share of the machine's multiply-add peak."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tools.benchmark.engines import TENSORSAN, EngineError, Job
from tools.outputs import mismatches

SIZE = 1024
_RUNS = 20


@dataclass
class Product:
    operand: str  # What B is: "constant" or "run-time".
    threads: int
    gflops: list[float]  # Of each round's fastest run.
    peak_gflops: list[float]

    @property
    def share(self) -> float:
        return max(self.gflops) / max(self.peak_gflops)


def _verified_job(operand: str, threads: int, folder: Path) -> Job:
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    feeds: dict[str, Any] = {"a": a} if operand == "constant" else {"a": a, "b": b}
    *inputs, output = (helper.make_tensor_value_info(x, TensorProto.FLOAT, a.shape) for x in [*feeds, "c"])
    weights = [] if "b" in feeds else [numpy_helper.from_array(b, "b")]
    node = helper.make_node("MatMul", ["a", "b"], ["c"])
    graph = helper.make_graph([node], "product", inputs, [output], weights)
    job = Job(operand, folder / f"{operand}.onnx", folder / f"{operand}.npz", threads)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), job.model)
    np.savez(job.inputs, **feeds)
    if wrong := mismatches(TENSORSAN.outputs(job), {"c": a @ b}):
        raise EngineError(wrong[0])
    return job


def measure_products(threads: int, rounds: int, folder: Path) -> list[Product]:
    jobs = [_verified_job(operand, threads, folder) for operand in ("constant", "run-time")]
    peaks: list[float] = []  # Shared, so that a disturbed probe flatters neither product.
    products = [Product(job.name, threads, [], peaks) for job in jobs]
    for _ in range(rounds):
        for job, product in zip(jobs, products, strict=True):
            figures = TENSORSAN.bench(*job.arguments(), "--runs", str(_RUNS), "--profile")
            product.gflops.append(2 * SIZE**3 / figures["min_ms"] / 1e6)
            peaks.append(figures["peak_gflops"])
    return products
