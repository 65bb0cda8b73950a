"""Each rule for TensorFlow's and TFLite's operators, against the frameworks themselves."""

import importlib.util

import numpy as np
import pytest

import tensorsan
from tools.frameworks.peers import LiteRuntime
from tools.peers import onnxruntime_session

pytestmark = [pytest.mark.package, pytest.mark.heavy]


def pytest_generate_tests(metafunc):
    # Importing TensorFlow takes seconds, which the light tests are spared.
    wanted = importlib.util.find_spec("tensorflow") and "not heavy" not in metafunc.config.option.markexpr
    cases = importlib.import_module("tensorflow_cases").CASES if wanted else {}
    if "lite" in metafunc.function.__name__:
        cases = {name: case for name, case in cases.items() if case[3]}
    metafunc.parametrize("case", cases.values(), ids=list(cases))


def traced(function, specs):
    import tensorflow as tf

    module = tf.Module()
    module.function = tf.function(lambda *inputs: {f"y{i:03}": y for i, y in enumerate(function(*inputs))})
    named = [tf.TensorSpec(spec.shape, spec.dtype, f"x{i}") for i, spec in enumerate(specs)]
    return module, module.function.get_concrete_function(*named)


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, want in expected.items():
        np.testing.assert_allclose(actual[name], np.asarray(want), 1e-4, 2e-5, err_msg=name, strict=True)


def test_a_saved_model_matches_tensorflow(tmp_path, case):
    import tensorflow as tf

    function, inputs, specs, _, has_onnx_peer = case
    module, concrete = traced(function, specs)
    tf.saved_model.save(module, tmp_path / "model", concrete)
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    expected = concrete(*inputs)
    assert_same(tensorsan.load(tmp_path / "model").run(feeds), expected)
    tensorsan.check(tmp_path / "model", feeds)  # The sanitizer must be able to follow every node.

    tensorsan.convert(tmp_path / "model", output=tmp_path / "model.onnx", to="onnx", inputs=feeds)
    assert_same(tensorsan.load(tmp_path / "model.onnx").run(feeds), expected)
    if has_onnx_peer:
        session = onnxruntime_session(tmp_path / "model.onnx")
        names = [output.name for output in session.get_outputs()]
        assert_same(dict(zip(names, session.run(names, feeds), strict=True)), expected)


def test_a_lite_model_matches_litert(tmp_path, case):
    import tensorflow as tf

    function, inputs, specs, _, _ = case
    module, concrete = traced(function, specs)
    path = tmp_path / "model.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([concrete], module).convert())
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    assert_same(tensorsan.load(path).run(feeds), LiteRuntime(path).run(feeds))
