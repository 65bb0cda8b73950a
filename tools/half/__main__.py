"""Converts each model of faults.py with tensorsan and with onnxconverter-common, and runs it in true fp16."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

from tools.half.faults import FAULTS
from tools.half.sketch import Sketch
from tools.outputs import Tensors, relative_error
from tools.peers import onnxruntime_session
from tools.precision.converters import OURS, convert, peer_for
from tools.stepwise import Evaluator


def verdict(converter: str, source: Path, samples: Path, feeds: Tensors) -> str:
    target = source.with_name(f"{converter}.onnx")
    try:
        convert(converter, "fp16", source, samples, target)
    except Exception:  # A peer may raise anything.
        return "no model"
    try:
        onnxruntime_session(target)
    except Exception:
        return "does not load"
    evaluator = Evaluator(source.parent)
    expected, actual = (evaluator.run(onnx.load(path), feeds).outputs["y"] for path in (source, target))
    return f"{relative_error(actual, expected):.2g}" if np.isfinite(actual).all() else "not finite"


def main() -> None:
    converters = (OURS, peer_for("fp16"))
    print(f"| model | {' | '.join(converters)} |\n|---|---|---|")
    for name, build in FAULTS.items():
        with tempfile.TemporaryDirectory() as folder:
            source, samples, sketch = Path(folder) / "model.onnx", Path(folder) / "samples", Sketch()
            onnx.save(build(sketch), source)
            samples.mkdir()
            np.savez(samples / "sample.npz", allow_pickle=False, **sketch.feeds)
            verdicts = [verdict(converter, source, samples, sketch.feeds) for converter in converters]
            print(f"| {name.replace('_', ' ')} | {' | '.join(verdicts)} |")


if __name__ == "__main__":
    main()
