"""Runs the onnx package's node tests on tensorsan and on ONNX Runtime, and counts what passes.

PYTHONPATH=build/python python -m tools.node_suite [--failures]
"""

import argparse
import re
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from tools import paths

EXPECTED_FAILURES = paths.ROOT / "tests/python/package/expected_failures.txt"

# From a model to a function of its inputs, in order.
Prepare = Callable[[onnx.ModelProto], Callable[[list[Any]], Any]]


def load_cases() -> list[TestCase]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def _assert_similar(expected: Any, actual: Any, case: TestCase) -> None:
    """ONNX's runner passes a sequence that is cut short, and fails on one that holds a scalar."""
    if isinstance(expected, list):
        if not isinstance(actual, list | tuple) or len(actual) != len(expected):
            raise AssertionError(f"expected a sequence of {len(expected)}, found {actual!r}")
        for wanted, found in zip(expected, actual, strict=True):
            _assert_similar(wanted, found, case)
    else:
        Runner.assert_similar_outputs([expected], [actual], case.rtol, case.atol)


def failure_of(case: TestCase, prepare: Prepare) -> Exception | None:
    """Judges each tensor of a case as ONNX's own runner does."""
    assert case.model is not None
    assert case.data_sets is not None
    try:
        run = prepare(case.model)
        for data_set in case.data_sets:
            inputs, expected = (
                [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]
                for values in data_set
            )
            _assert_similar(expected, run(inputs), case)
    except Exception as error:
        return error
    return None


def expected_failures() -> list[tuple[str, re.Pattern[str]]]:
    """Each pattern of names, with the reason that stands above it."""
    patterns, reason = [], ""
    for line in EXPECTED_FAILURES.read_text().splitlines():
        if line.startswith(" "):
            patterns.append((reason, re.compile(f"test_(?:{line.strip()})")))
        elif line and not line.startswith("#"):
            reason = line
    return patterns


def on_tensorsan(model: onnx.ModelProto) -> Callable[[list[Any]], Any]:
    from tensorsan import backend

    return backend.prepare(model, threads=1).run


def on_onnxruntime(model: onnx.ModelProto) -> Callable[[list[Any]], Any]:
    import numpy as np
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [port.name for port in model.graph.input]
    return lambda inputs: session.run(
        None,
        {
            name: np.asarray(x) if isinstance(x, np.generic) else x
            for name, x in zip(names, inputs, strict=True)
        },
    )


def _is_of_training(case: TestCase) -> bool:
    assert case.model is not None
    domains = {node.domain for node in case.model.graph.node}
    return "ai.onnx.preview.training" in domains or case.name.startswith("test_training_")


def _share(names: set[str], failed: set[str]) -> str:
    passed = len(names - failed)
    return f"{passed} of {len(names)} ({passed / len(names):.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--failures", action="store_true", help="list each of tensorsan's failures")
    arguments = parser.parse_args()
    cases, patterns = load_cases(), expected_failures()
    ours = {case.name: error for case in cases if (error := failure_of(case, on_tensorsan))}
    theirs = [case.name for case in cases if failure_of(case, on_onnxruntime)]
    everything = {case.name for case in cases}
    inference = {case.name for case in cases if not _is_of_training(case)}
    for runtime, failed in (("tensorsan", set(ours)), ("ONNX Runtime", set(theirs))):
        print(f"{runtime}: {_share(everything, failed)}; training aside, {_share(inference, failed)}")
    reasons = Counter(
        next((why for why, names in patterns if names.fullmatch(name)), "unexpected") for name in ours
    )
    for reason, count in reasons.most_common():
        print(f"{count:5} {reason}")
    for name, error in ours.items() if arguments.failures else ():
        print(f"{name}: {' '.join(str(error).split())[:300]}")


if __name__ == "__main__":
    main()
