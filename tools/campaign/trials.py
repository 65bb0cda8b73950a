"""Plants faults in one model after another, and asks tensorsan about those that the oracle confirms."""

import itertools
import json
import subprocess
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tools.campaign.faults import PLANTERS, Fault, Planter, Proof
from tools.campaign.oracle import confirms, survives_fp16
from tools.campaign.subject import Edit, NoPlaceError, Subject
from tools.outputs import read_npz
from tools.paths import program
from tools.zoo.catalog import MODELS

REQUIRED_RATE = 0.99
_PLACES_TRIED = 6
_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Batch:
    model: str
    size: str
    faults: int


CAMPAIGN = (
    Batch("silero-vad", "small", 25),  # Each sample rate has its own branch of the If.
    Batch("silero-vad", "medium", 25),
    Batch("ocr-det", "small", 40),
    Batch("ocr-rec", "small", 40),
    Batch("magika", "small", 30),
    Batch("minilm", "medium", 30),
    Batch("resnet50", "small", 25),
    Batch("distilgpt2", "medium", 15),
    Batch("vit-base", "small", 10),
    Batch("mobilenetv3", "small", 12),
    Batch("smollm2", "medium", 6),
)


@dataclass(frozen=True)
class Trial:
    model: str
    planter: str
    place: str
    fault: Fault
    status: int
    findings: list[dict[str, Any]]
    text: str

    @property
    def is_right(self) -> bool:
        if self.status != 1 or not self.findings:
            return False
        first = self.findings[0]
        is_at_culprit = first["node"] in self.fault.culprits
        return is_at_culprit and first["severity"] == "error" and first["kind"] in self.fault.kinds

    @property
    def errors(self) -> int:
        return sum(finding["severity"] == "error" for finding in self.findings)

    def __str__(self) -> str:
        wanted = f"{' or '.join(self.fault.kinds)} at {' or '.join(self.fault.culprits)}"
        return f"{self.model}, {self.planter} at {self.place}: expected {wanted}, and got\n{self.text}"


def _check(edit: Edit, fault: Fault, stem: Path) -> tuple[int, list[dict[str, Any]], str]:
    model, inputs = stem.with_suffix(".onnx"), stem.with_suffix(".npz")
    model.write_bytes(edit.model.SerializeToString())
    feeds: dict[str, Any] = edit.feeds
    np.savez(inputs, **feeds)
    report = stem.with_suffix(".json")
    command: list[str | Path] = [program(), "check", model, "-i", inputs, "--threads", "1", "--json", report]
    if fault.proof is Proof.FP16:
        command += ["--as", "fp16"]
    try:
        result = subprocess.run(command, capture_output=True, errors="replace", timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired as timeout:
        return -1, [], str(timeout)
    findings = json.loads(report.read_text())["findings"] if report.exists() else []
    return result.returncode, findings, result.stdout + result.stderr


def _try_places(name: str, subject: Subject, planter: Planter, seed: list[int], stem: Path) -> Trial | None:
    rng = np.random.default_rng(seed)
    for _ in range(_PLACES_TRIED):
        edit = Edit(subject, rng)
        try:
            fault = planter(edit)
        except NoPlaceError:
            return None
        if fault.proof is Proof.FP16 and not survives_fp16(edit):
            return None
        if confirms(edit, fault):
            return Trial(name, planter.__name__, edit.place, fault, *_check(edit, fault, stem))
    return None


def _run_batch(batch: Batch, seed: int, folder: Path) -> Iterator[Trial]:
    model = MODELS[batch.model]
    subject = Subject(model.fetch(), read_npz(model.inputs(batch.size)), folder)
    salt = zlib.crc32(f"{batch.model}/{batch.size}".encode())
    for turn in range(4 * batch.faults + len(PLANTERS)):
        planter = PLANTERS[(seed + salt + turn) % len(PLANTERS)]
        stem = folder / f"{turn}-{planter.__name__}"
        if trial := _try_places(batch.model, subject, planter, [seed, salt, turn], stem):
            if trial.is_right:
                for file in folder.glob(f"{stem.name}.*"):
                    file.unlink()
            yield trial


def run(batches: Sequence[Batch], seed: int = 0, keep: Path | None = None) -> Iterator[Trial]:
    """The models and inputs of the misses stay in new folders under `keep`."""
    for batch in batches:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(tempfile.mkdtemp(prefix=f"{batch.model}-", dir=keep or scratch))
            yield from itertools.islice(_run_batch(batch, seed, folder), batch.faults)
