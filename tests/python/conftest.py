"""The `tensorsan` fixture, through which the tests drive the program.

A model is a ModelProto or a path. Feeds are a dict of arrays, the path of an .npz file, or None.

    outputs = tensorsan.run(model, {"x": x}, "--reference")   # {output name: array}; must exit 0
    report = tensorsan.check(model, {"x": x})                 # .status, .findings, .errors, .text
    result = tensorsan.raw("inspect", tensorsan.save(model))  # a CompletedProcess
"""

import itertools
import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from tools import paths
from tools.outputs import read_outputs
from tools.serving.process import ServerProcess

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["TENSORSAN_VERIFY"] = "1"

# The sanitizers exit with 1 by default, which would pass for a finding.
SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "exitcode=99",
    "UBSAN_OPTIONS": "exitcode=99:halt_on_error=1:print_stacktrace=1",
}


@dataclass
class Report:
    status: int
    findings: list
    text: str

    @property
    def errors(self):
        return [finding for finding in self.findings if finding["severity"] == "error"]


class Program:
    def __init__(self, path, folder):
        self.path = path
        self._folder = folder
        self._serial = itertools.count()

    def raw(self, *arguments, timeout=300, cwd=None):
        """Runs the program. A crash or a hang fails the test."""
        result = subprocess.run(
            [self.path, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=os.environ | SANITIZER_OPTIONS,
            timeout=timeout,
            cwd=cwd,
        )
        assert result.returncode in (0, 1, 2), f"crashed with {result.returncode}:\n{result.stderr}"
        return result

    def run(self, model, feeds=None, *flags):
        folder = self._fresh("outputs")
        result = self.raw("run", self.save(model), *self.input_flags(feeds), "-o", folder, *flags)
        assert result.returncode == 0, result.stdout + result.stderr
        if not isinstance(model, onnx.ModelProto):
            model = onnx.load(model, load_external_data=False)
        return read_outputs(folder, [output.name for output in model.graph.output])

    def check(self, model, feeds=None, *flags):
        path = self._fresh("findings.json")
        result = self.raw("check", self.save(model), *self.input_flags(feeds), "--json", path, *flags)
        text = result.stdout + result.stderr
        assert result.returncode != 2, text
        return Report(result.returncode, json.loads(path.read_text())["findings"], text)

    @contextmanager
    def serve(self, folder, *flags):
        """A server on a free port, which must exit with 0 when it is stopped."""
        command = [self.path, "serve", folder, "--port", 0, *flags]
        with ServerProcess(command, os.environ | SANITIZER_OPTIONS) as server:
            yield server
        assert server.process.returncode == 0, server.log()

    def save(self, model):
        """The model's path; a ModelProto is written first."""
        if not isinstance(model, onnx.ModelProto):
            return model
        path = self._fresh("model.onnx")
        path.write_bytes(model.SerializeToString())
        return path

    def input_flags(self, feeds):
        if feeds is None:
            return []
        if not isinstance(feeds, dict):
            return ["-i", feeds]
        flags = []
        for name, value in feeds.items():
            path = self._fresh("input.npy")
            np.save(path, value)
            flags += ["-i", f"{name}={path}"]
        return flags

    def _fresh(self, name):
        return self._folder / f"{next(self._serial)}-{name}"


@pytest.fixture
def tensorsan(tmp_path):
    path = paths.program()
    if not path.is_file():
        pytest.exit(f"{path} does not exist: build it, or set TENSORSAN_BIN", returncode=2)
    return Program(path, tmp_path)
