"""Models of thousands of nodes, and the tool that measures growth. No test depends on a speed."""

import numpy as np
import pytest

from tools.benchmark import scale_models
from tools.benchmark.scale import Cost, cost_of, row
from tools.outputs import relative_error
from tools.peers import onnxruntime_session


def written(folder, family, size):
    path = folder / f"{family}.onnx"
    scale_models.write(family, size, path)
    return path


# The first two have more nodes than the exact plan keeps programs for.
@pytest.mark.parametrize(("family", "size"), [("chain", 2500), ("wide", 1100), ("loop", 500), ("weights", 4)])
def test_a_family_runs_and_is_simplified(tensorsan, tmp_path, family, size):
    path = written(tmp_path, family, size)
    feeds = {"x": np.float32(np.random.default_rng(0).normal(size=(1, scale_models.WIDTH)))}
    (expected,) = onnxruntime_session(path, quick=True).run(None, feeds)
    assert relative_error(tensorsan.run(path, feeds, "--reference")["y"], expected) < 1e-4
    result = tensorsan.raw("opt", path, *tensorsan.input_flags(feeds), "-o", tmp_path / "simple.onnx")
    assert result.returncode == 0, result.stderr
    for model in (path, tmp_path / "simple.onnx"):
        assert relative_error(tensorsan.run(model, feeds)["y"], expected) < 1e-4


@pytest.mark.heavy  # The light tests also run under ASan, which holds freed memory back.
@pytest.mark.parametrize(("family", "size", "most"), [("chain", 10_000, 2), ("weights", 200, 1.5)])
def test_opt_needs_little_more_memory_than_a_run(tmp_path, family, size, most):
    path = written(tmp_path, family, size)
    assert cost_of("opt", path).mebibytes < most * cost_of("run", path).mebibytes


@pytest.mark.parametrize(
    ("largest", "verdict"), [(Cost(60, 600), "met"), (Cost(61, 600), "missed"), (Cost(60, 610), "missed")]
)
def test_the_verdict_takes_the_worst_step_of_time_and_of_memory(largest, verdict):
    assert row("chain", "run", {1: Cost(1, 10), 10: Cost(5, 50), 100: largest}).endswith(f"| {verdict} |")
