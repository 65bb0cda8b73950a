"""Times one peer and exits, so that its spinning threads cannot disturb the next engine."""

import argparse
import json
import re
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from tools.outputs import read_npz
from tools.peers import PEERS, Inference, import_peer

WARM_UP_RUNS = 3  # As in `tensorsan bench`.


def _memory_bytes(field: str) -> int:
    match = re.search(rf"^{field}:\s*(\d+) kB", Path("/proc/self/status").read_text(), re.MULTILINE)
    if match is None:
        raise OSError(f"/proc/self/status has no {field}")
    return int(match[1]) * 1024


def _time_ms(infer: Inference) -> float:
    start = time.perf_counter()
    _outputs = infer()  # Freed after the clock is read, as in `tensorsan bench`.
    return (time.perf_counter() - start) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("model", type=Path)
    parser.add_argument("-i", dest="inputs", type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--runs", type=int, required=True)
    parser.add_argument("--json", type=Path, required=True, help="write the figures")
    parser.add_argument("--npz", type=Path, help="write the outputs")
    options = parser.parse_args()

    import_peer(options.peer)
    baseline = _memory_bytes("VmRSS")
    feeds = read_npz(options.inputs)
    start = time.perf_counter()
    infer = PEERS[options.peer](options.model, feeds, options.threads)
    load_ms = (time.perf_counter() - start) * 1000
    times = [_time_ms(infer) for _ in range(WARM_UP_RUNS + options.runs)]
    figures = {
        "min_ms": min(times[WARM_UP_RUNS:]),
        "median_ms": statistics.median(times[WARM_UP_RUNS:]),
        "first_result_ms": load_ms + times[0],
        "peak_memory_bytes": _memory_bytes("VmHWM") - baseline,
    }
    options.json.write_text(json.dumps(figures))
    if options.npz:
        outputs: dict[str, Any] = infer()
        np.savez(options.npz, **outputs)


if __name__ == "__main__":
    main()
