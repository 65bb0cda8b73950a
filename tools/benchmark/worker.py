"""Runs or times one peer and exits, so that its spinning threads cannot disturb the next engine."""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from tools.outputs import read_npz
from tools.peers import PEERS, Inference

WARM_UP_RUNS = 3  # As in `tensorsan bench`.


def _time_ms(infer: Inference) -> float:
    start = time.perf_counter()
    infer()
    return (time.perf_counter() - start) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("model", type=Path)
    parser.add_argument("-i", dest="inputs", type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--runs", type=int, default=1)
    result = parser.add_mutually_exclusive_group(required=True)
    result.add_argument("--npz", type=Path, help="write the outputs")
    result.add_argument("--json", type=Path, help="write the timings")
    options = parser.parse_args()

    infer = PEERS[options.peer](options.model, read_npz(options.inputs), options.threads)
    if options.npz:
        outputs: dict[str, Any] = infer()
        np.savez(options.npz, **outputs)
        return
    times = [_time_ms(infer) for _ in range(WARM_UP_RUNS + options.runs)][WARM_UP_RUNS:]
    options.json.write_text(json.dumps({"min_ms": min(times), "median_ms": statistics.median(times)}))


if __name__ == "__main__":
    main()
