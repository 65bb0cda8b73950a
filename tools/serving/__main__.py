"""The CPU time of a request to `tensorsan serve`, beside a run in process and ONNX Runtime behind FastAPI."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tools.outputs import Tensors
from tools.paths import ROOT, program
from tools.serving.process import ServerProcess
from tools.serving.protocol import infer_request
from tools.zoo.catalog import MODELS

MOST_OVER_IN_PROCESS = 1.1
REQUESTS_PER_TURN = 4


@dataclass
class Engine:
    call: Callable[[], object]
    cpu_seconds: Callable[[], float]
    milliseconds: list[float] = field(default_factory=list)  # For each request, in each round.

    def take_turn(self) -> None:
        start = self.cpu_seconds()
        for _ in range(REQUESTS_PER_TURN):
            self.call()
        time.sleep(0.005)  # What it does after its last answer counts too.
        self.milliseconds.append((self.cpu_seconds() - start) * 1000 / REQUESTS_PER_TURN)

    def over(self, other: "Engine") -> float:
        return statistics.median(a / b for a, b in zip(self.milliseconds, other.milliseconds, strict=True))


def served(server: ServerProcess, feeds: Tensors, expected: Tensors, *, binary: bool) -> Engine:
    call = partial(server.connect().ask, "/v2/models/model/infer", infer_request(feeds, binary=binary))
    outputs = call().outputs()
    for name, array in expected.items():
        np.testing.assert_allclose(outputs[name], array, rtol=0, atol=1e-3 * np.abs(array).max())

    def checked_call() -> None:
        if (answer := call()).status != 200:
            raise OSError(f"the server answered {answer.status}: {answer.body!r}")

    return Engine(checked_call, server.cpu_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/serve-cost.sh", description=__doc__)
    parser.add_argument("--model", default="minilm", choices=sorted(MODELS))
    parser.add_argument("--size", default="bench", help="of the zoo's inputs")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.path.insert(0, str(ROOT / "build/python"))
    import tensorsan

    model = MODELS[options.model]
    path = model.fetch()
    feeds = dict(np.load(model.inputs(options.size)))
    session = tensorsan.load(path, threads=options.threads)
    expected = dict(session.run(feeds))
    in_process = Engine(partial(session.run, feeds), time.process_time)
    commands: list[list[object]] = [
        [program(), "serve", path, "--port", 0, "--threads", options.threads],
        [sys.executable, "-m", "tools.serving.peer", path, options.threads],
    ]
    with ExitStack() as stack:
        servers = [stack.enter_context(ServerProcess(command)) for command in commands]
        pairs = {
            body: [served(server, feeds, expected, binary=body == "binary") for server in servers]
            for body in ("binary", "JSON")
        }
        engines = [in_process, *(engine for pair in pairs.values() for engine in pair)]
        for engine in engines:
            engine.take_turn()
            engine.milliseconds.clear()
        for number in range(options.rounds):
            first = number % len(engines)
            for engine in engines[first:] + engines[:first]:
                engine.take_turn()

    print(f"{options.model}, {options.size} size, {options.threads} thread(s): median CPU ms per request\n")
    print("| body | in process | serve | FastAPI | serve / in process | serve / FastAPI | verdict |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for body, (ours, peer) in pairs.items():
        times = [f"{statistics.median(engine.milliseconds):.2f}" for engine in (in_process, ours, peer)]
        met = ours.over(in_process) <= MOST_OVER_IN_PROCESS and ours.over(peer) < 1
        ratios = [f"{ours.over(other):.3f}" for other in (in_process, peer)]
        print(f"| {' | '.join([body, *times, *ratios, 'met' if met else 'missed'])} |")


if __name__ == "__main__":
    main()
