"""The gradients of real models are PyTorch's, and those of the whole zoo are ONNX Runtime's."""

import numpy as np
import onnx
import pytest

from tools.outputs import mismatches, read_npz
from tools.peers import load_onnxruntime
from tools.zoo.catalog import MODELS

pytestmark = [pytest.mark.zoo, pytest.mark.heavy]


@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_all_gradients_match_pytorch(tensorsan, tmp_path, name):
    from tools.gradients.subjects import SUBJECTS, Eager

    subject, feeds = SUBJECTS[name], read_npz(MODELS[name].inputs("medium"))
    eager = Eager(subject)
    names = list(dict.fromkeys([subject.first, *eager.weights]))
    model = subject.write_gradient(names, tmp_path / "grad.onnx")
    onnx.checker.check_model(model)
    expected = eager.gradients(feeds, names)
    largest = max(np.abs(value).max() for value in expected.values())
    for actual in tensorsan.run(model, feeds), load_onnxruntime(model, feeds)():
        # A softmax cancels the bias of its keys, whose gradient is then rounding alone.
        errors = {
            output: np.abs(actual[output] - value).max()
            / (largest if "key.bias" in output else np.abs(value).max())
            for output, value in expected.items()
        }
        print(f"{name}: the largest error is {max(errors.values()):.2g}")
        assert {output: error for output, error in errors.items() if not error <= 1e-3} == {}


@pytest.mark.parametrize("name", MODELS)
def test_each_model_has_a_gradient_that_another_runtime_agrees_with(tensorsan, tmp_path, name):
    source, target = MODELS[name].fetch(), tmp_path / "grad.onnx"
    output = onnx.load(source, load_external_data=False).graph.output[0].name
    result = tensorsan.raw("grad", source, "--of", output, "--wrt", "*", "-o", target)
    assert result.returncode == 0, result.stderr
    feeds = read_npz(MODELS[name].inputs("small"))
    actual, expected = tensorsan.run(target, feeds), load_onnxruntime(target, feeds)()
    assert mismatches(actual, expected) == []
