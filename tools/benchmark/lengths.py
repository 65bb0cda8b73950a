"""What it costs when every call brings a length that the process has not met."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tools.benchmark.engines import TENSORSAN, Job
from tools.outputs import Tensors, read_npz

TEXT_MODELS = ("minilm", "distilgpt2", "smollm2")
_SHORTEST, _LONGEST = 8, 96
_COUNT = 24


@dataclass
class Lengths:
    """The times are by round, then by length."""

    model: str
    threads: int
    lengths: list[int]
    new_ms: list[list[float]] = field(default_factory=list)
    repeated_ms: list[list[float]] = field(default_factory=list)

    @property
    def means(self) -> tuple[float, float]:
        """Of a new and of a repeated call, with each length at its best."""
        new, repeated = (float(np.min(times, axis=0).mean()) for times in (self.new_ms, self.repeated_ms))
        return new, repeated

    @property
    def ratio(self) -> float:
        return self.means[0] / self.means[1]


def shortened(feeds: Tensors, length: int) -> Tensors:
    """The first `length` tokens. With a KV cache, the past gives way."""
    past = length - feeds["input_ids"].shape[1]
    short = {name: x[:, :, :past] if x.ndim == 4 else x[:, :length] for name, x in feeds.items()}
    if "position_ids" in short:
        short["position_ids"] = short["position_ids"] - (feeds["attention_mask"].shape[1] - length)
    return short


def measure_lengths(job: Job, rounds: int, folder: Path) -> Lengths:
    """The first length only warms up. Each later one runs three times: the first and the last count."""
    feeds = read_npz(job.inputs)
    lengths = np.random.default_rng(0).permutation(np.arange(_SHORTEST, _LONGEST + 1))[: _COUNT + 1].tolist()
    samples = folder / f"{job.name}-lengths"
    samples.mkdir(exist_ok=True)
    for index, length in enumerate(lengths):
        tensors: dict[str, Any] = shortened(feeds, length)
        np.savez(samples / f"{index}.npz", **tensors)
    result = Lengths(job.name, job.threads, lengths[1:])
    for _ in range(rounds):
        figures = TENSORSAN.bench(job.model, "--data", samples, "--threads", str(job.threads), "--runs", "2")
        result.new_ms.append([sample["first_ms"] for sample in figures["samples"][1:]])
        result.repeated_ms.append([sample["times_ms"][-1] for sample in figures["samples"][1:]])
    return result
