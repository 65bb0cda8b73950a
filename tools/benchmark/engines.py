"""The engines that are compared. Each call is a process of its own."""

import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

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


def _call(*command: str | Path) -> str:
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


class Engine(ABC):
    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def _bench_command(self) -> list[str | Path]: ...

    @abstractmethod
    def _run(self, job: Job, folder: Path) -> Tensors: ...

    def outputs(self, job: Job) -> Tensors:
        with tempfile.TemporaryDirectory() as folder:
            return self._run(job, Path(folder))

    def time(self, job: Job, runs: int) -> Timing:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "timing.json"
            _call(*self._bench_command(), *job.arguments(), "--runs", str(runs), "--json", path)
            fields = json.loads(path.read_text())
        return Timing(fields["min_ms"], fields["median_ms"])


class Tensorsan(Engine):
    def version(self) -> str:
        return _call(program(), "--version").strip().removeprefix("tensorsan ")

    def _bench_command(self) -> list[str | Path]:
        return [program(), "bench"]

    def _run(self, job: Job, folder: Path) -> Tensors:
        _call(program(), "run", *job.arguments(), "-o", folder)
        graph = onnx.load(job.model, load_external_data=False).graph
        return read_outputs(folder, [output.name for output in graph.output])


class Peer(Engine):
    def version(self) -> str:
        try:
            return importlib.metadata.version(self.name)
        except importlib.metadata.PackageNotFoundError:
            return "(not installed)"

    def _bench_command(self) -> list[str | Path]:
        return [sys.executable, "-m", "tools.benchmark.worker", self.name]

    def _run(self, job: Job, folder: Path) -> Tensors:
        _call(*self._bench_command(), *job.arguments(), "--npz", folder / "outputs.npz")
        return read_npz(folder / "outputs.npz")


TENSORSAN = Tensorsan("tensorsan")
ENGINES = {engine.name: engine for engine in [TENSORSAN, *map(Peer, PEERS)]}
ORACLE = ENGINES["onnxruntime"]
