"""Converts each model of faults.py with tensorsan and with onnxconverter-common, and runs it in true fp16."""

import contextlib
import io
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto
from onnxconverter_common import auto_mixed_precision, float16

from tools.benchmark.engines import call
from tools.half.faults import FAULTS
from tools.half.sketch import Sketch
from tools.outputs import Tensors, relative_error
from tools.paths import program
from tools.peers import onnxruntime_session
from tools.stepwise import Evaluator

TOLERANCE = 0.01

Converter = Callable[[ModelProto, Tensors], ModelProto]


def with_tensorsan(model: ModelProto, feeds: Tensors) -> ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        source, sample, target = (Path(folder) / name for name in ("in.onnx", "sample.npz", "out.onnx"))
        onnx.save(model, source)
        np.savez(sample, allow_pickle=False, **feeds)
        call(program(), "convert", source, "--to", "fp16", "-i", sample, "-o", target)
        return onnx.load(target)


def plainly(model: ModelProto, _: Tensors) -> ModelProto:
    converted: ModelProto = float16.convert_float_to_float16(model, keep_io_types=True)
    return converted


def with_mixed_precision(model: ModelProto, feeds: Tensors) -> ModelProto:
    def is_close(expected: list[np.ndarray], actual: list[np.ndarray]) -> bool:
        return relative_error(actual[0], expected[0]) <= TOLERANCE

    converted: ModelProto = auto_mixed_precision.auto_convert_mixed_precision(
        model, feeds, validate_fn=is_close, keep_io_types=True
    )
    return converted


CONVERTERS: dict[str, Converter] = {
    "tensorsan": with_tensorsan,
    "`convert_float_to_float16`": plainly,
    "`auto_convert_mixed_precision`": with_mixed_precision,
}


def verdict(converter: Converter, model: ModelProto, feeds: Tensors) -> str:
    evaluator = Evaluator(Path())
    expected = evaluator.run(model, feeds).outputs["y"]
    failure = "raises"
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            converted = converter(model, feeds)
        failure = "does not load"
        onnxruntime_session(converted.SerializeToString())
        failure = "fails onnx.checker"
        onnx.checker.check_model(converted)
    except Exception:  # A peer may raise anything.
        return failure
    actual = evaluator.run(converted, feeds).outputs["y"]
    return f"{relative_error(actual, expected):.2g}" if np.isfinite(actual).all() else "not finite"


def main() -> None:
    print(f"| model | {' | '.join(CONVERTERS)} |\n|---|{'---|' * len(CONVERTERS)}")
    for name, build in FAULTS.items():
        verdicts = []
        for converter in CONVERTERS.values():
            sketch = Sketch()  # A peer may change the model that it is given.
            verdicts.append(verdict(converter, build(sketch), sketch.feeds))
        print(f"| {name.replace('_', ' ')} | {' | '.join(verdicts)} |")


if __name__ == "__main__":
    main()
