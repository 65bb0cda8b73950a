"""On real models, `opt` writes valid ONNX that ONNX Runtime agrees with, and leaves the fewest nodes."""

import onnx
import pytest

from tools.benchmark.engines import TENSORSAN, Job
from tools.benchmark.nodes import SIMPLIFIERS, measure_nodes
from tools.outputs import mismatches, read_npz
from tools.peers import load_onnxruntime
from tools.zoo.catalog import MODELS
from tools.zoo.model import TEST_SIZES

pytestmark = pytest.mark.zoo

EACH_MODEL = [
    pytest.param(m, id=name, marks=[pytest.mark.heavy] if m.heavy else []) for name, m in MODELS.items()
]


@pytest.mark.parametrize("model", EACH_MODEL)
def test_the_new_file_agrees_at_every_size(tensorsan, tmp_path, model):
    source, target = model.fetch(), tmp_path / "simple.onnx"
    result = tensorsan.raw("opt", source, "-o", target, "-i", model.inputs("small"))
    assert result.returncode == 0, result.stderr
    onnx.checker.check_model(target)
    assert target.stat().st_size <= 1.01 * sum(
        file.stat().st_size for file in source.parent.glob("model.onnx*")
    )
    for size in TEST_SIZES:
        feeds = read_npz(model.inputs(size))
        assert mismatches(load_onnxruntime(target, feeds)(), load_onnxruntime(source, feeds)()) == []
    target.unlink()


@pytest.mark.heavy
@pytest.mark.parametrize("name", MODELS)
def test_no_peer_leaves_fewer_nodes(name):
    model = MODELS[name]
    nodes = measure_nodes(Job(name, model.fetch(), model.inputs("small"), threads=1))
    assert TENSORSAN.name in nodes.left, nodes.failures
    assert nodes.left[TENSORSAN.name] <= min(nodes.left[peer] for peer in SIMPLIFIERS if peer in nodes.left)
