"""--self-check finds nothing in real models, and changes no result and no finding."""

import numpy as np
import pytest
from onnx import parser

from tools.zoo.catalog import MODELS

ROOT_OF_PRODUCT = """
<ir_version: 8, opset_import: ["": 17]>
root (float[n, 5] x, float[5, 3] w) => (float[n, 3] y) {
    product = MatMul(x, w)
    y = Sqrt(product)
}
"""


@pytest.mark.zoo
@pytest.mark.parametrize(
    "model",
    [pytest.param(m, id=name, marks=[pytest.mark.heavy] if m.heavy else []) for name, m in MODELS.items()],
)
def test_a_zoo_model_passes_with_the_plain_results(tensorsan, model):
    path, inputs = model.fetch(), model.inputs("medium")
    plain = tensorsan.run(path, inputs, "--threads", 2)
    checked = tensorsan.run(path, inputs, "--threads", 2, "--self-check")
    assert checked.keys() == plain.keys()
    for name, expected in plain.items():
        assert checked[name].tobytes() == expected.tobytes(), name


@pytest.mark.parametrize("flags", [[], ["--as", "fp16"]], ids=["float32", "fp16"])
@pytest.mark.parametrize("value, nodes", [(1, []), (-1, ["y"])], ids=["healthy", "nan"])
def test_findings_stay_the_same(tensorsan, flags, value, nodes):
    model = parser.parse_model(ROOT_OF_PRODUCT)
    feeds = {"x": np.full((7, 5), value, np.float32), "w": np.ones((5, 3), np.float32)}
    checked = tensorsan.check(model, feeds, "--self-check", *flags)
    assert [finding["node"] for finding in checked.findings] == nodes
    assert checked.findings == tensorsan.check(model, feeds, *flags).findings


def test_the_seed_must_be_a_number(tensorsan, monkeypatch):
    path = tensorsan.save(parser.parse_model(ROOT_OF_PRODUCT))
    monkeypatch.setenv("TENSORSAN_SELF_CHECK_SEED", "12")
    assert tensorsan.raw("run", path, "--self-check").returncode == 0
    monkeypatch.setenv("TENSORSAN_SELF_CHECK_SEED", "12x")
    assert tensorsan.raw("run", path).returncode == 0
    refused = tensorsan.raw("run", path, "--self-check")
    assert refused.returncode == 2
    assert "TENSORSAN_SELF_CHECK_SEED is '12x'" in refused.stderr
