"""The engines that are compared. Each call is a process of its own."""

import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import onnx

from tools.outputs import Tensors, read_npz, read_outputs
from tools.paths import ROOT, program
from tools.peers import PEERS


class EngineError(Exception):
    """An engine could not run a model, or got it wrong."""


@dataclass(frozen=True)
class Job:
    name: str
    model: Path
    inputs: Path
    threads: int

    def arguments(self) -> list[str | Path]:
        return [self.model, "-i", self.inputs, "--threads", str(self.threads)]


@dataclass(frozen=True)
class Timing:
    min_ms: float
    median_ms: float
    first_result_ms: float  # From just before the model is opened.
    peak_memory_bytes: int


def call(*command: str | Path) -> str:
    # NumPy's own thread pool spins for a while after it is imported.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    try:
        result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, errors="replace")
    except OSError as error:
        raise EngineError(str(error)) from error
    if result.returncode != 0:
        ending = " ".join(result.stderr.split())[-300:]
        raise EngineError(f"exit status {result.returncode}: {ending}")
    return result.stdout


def package_version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


class Engine(ABC):
    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def _bench_command(self) -> list[str | Path]: ...

    @abstractmethod
    def time_with_outputs(self, job: Job, runs: int) -> tuple[Timing, Tensors]: ...

    def bench(self, *arguments: str | Path) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "timing.json"
            call(*self._bench_command(), *arguments, "--json", path)
            figures: dict[str, Any] = json.loads(path.read_text())
        return figures

    def time(self, job: Job, runs: int, *flags: str | Path) -> Timing:
        figures = self.bench(*job.arguments(), "--runs", str(runs), *flags)
        return Timing(*(figures[field.name] for field in fields(Timing)))


class Tensorsan(Engine):
    def version(self) -> str:
        return call(program(), "--version").strip().removeprefix("tensorsan ")

    def _bench_command(self) -> list[str | Path]:
        return [program(), "bench"]

    def outputs(self, job: Job) -> Tensors:
        names = [output.name for output in onnx.load(job.model, load_external_data=False).graph.output]
        with tempfile.TemporaryDirectory() as folder:
            call(program(), "run", *job.arguments(), "-o", folder)
            return read_outputs(Path(folder), names)

    def time_with_outputs(self, job: Job, runs: int) -> tuple[Timing, Tensors]:
        return self.time(job, runs), self.outputs(job)


class Peer(Engine):
    def version(self) -> str:
        return package_version(self.name)

    def _bench_command(self) -> list[str | Path]:
        return [sys.executable, "-m", "tools.benchmark.worker", self.name]

    def time_with_outputs(self, job: Job, runs: int) -> tuple[Timing, Tensors]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "outputs.npz"
            return self.time(job, runs, "--npz", path), read_npz(path)


TENSORSAN = Tensorsan("tensorsan")
ENGINES = {engine.name: engine for engine in [TENSORSAN, *map(Peer, PEERS)]}
ORACLE = ENGINES["onnxruntime"]
