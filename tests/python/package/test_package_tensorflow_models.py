"""Whole SavedModels and TFLite files, against TensorFlow and LiteRT."""

import numpy as np
import pytest

import tensorsan
from tools.frameworks.models import LITE_MODELS, SAVED_MODELS, feeds_for, fetch
from tools.frameworks.peers import LiteRuntime, TensorFlow
from tools.outputs import mismatches, relative_error
from tools.peers import load_onnxruntime

pytestmark = [pytest.mark.package, pytest.mark.heavy]

QUANTIZED = ["mobilenet_v2_hybrid.tflite", "mobilenet_v2_int8.tflite"]


@pytest.mark.parametrize("name", [name for name in SAVED_MODELS | LITE_MODELS if name not in QUANTIZED])
def test_a_model_and_its_onnx_form_match_the_framework(tmp_path, name):
    path = fetch(name)
    session = tensorsan.load(path)
    feeds = feeds_for(session.inputs)
    expected = (LiteRuntime if name in LITE_MODELS else TensorFlow)(path).run(feeds)
    assert all(output.size == 1 or output.std() > 0 for output in expected.values())
    assert not mismatches(session.run(feeds), expected)
    assert not tensorsan.check(session, feeds).errors

    tensorsan.convert(path, output=tmp_path / "model.onnx", to="onnx", inputs=feeds)
    assert not mismatches(load_onnxruntime(tmp_path / "model.onnx", feeds)(), expected)


@pytest.mark.parametrize("name", QUANTIZED)
def test_a_quantized_model_is_as_near_to_litert_as_its_own_kernels_are_to_each_other(name):
    path = fetch(name)
    session = tensorsan.load(path)
    feeds = feeds_for(session.inputs)
    (ours,) = session.run(feeds).values()
    (fast,), (plain,) = (LiteRuntime(path, xnnpack=xnnpack).run(feeds).values() for xnnpack in (True, False))
    assert relative_error(ours, fast) <= 2 * relative_error(plain, fast)
    assert np.corrcoef(ours[0], fast[0])[0, 1] > 0.99
