"""The gradients of real models are PyTorch's, and those of the whole zoo are ONNX Runtime's."""

import numpy as np
import onnx
import pytest

from tools.outputs import read_npz
from tools.peers import load_onnxruntime
from tools.zoo.catalog import MODELS

pytestmark = [pytest.mark.zoo, pytest.mark.heavy]


def errors_of(actual, expected):
    """The largest error as a share of the largest gradient, and that of each gradient as a share of its own."""
    largest = max(np.abs(value).max() for value in expected.values())
    errors = {name: np.abs(actual[name] - value).max() for name, value in expected.items()}
    # A softmax cancels the bias of its keys, whose gradient is then rounding alone.
    own = [errors[name] / np.abs(value).max() for name, value in expected.items() if "key.bias" not in name]
    return np.max(list(errors.values())) / largest, np.max(own)


# Rounding decides some Relus and ties of ResNet-50. PyTorch's own float32 and float64 differ by 3e-3 there.
@pytest.mark.parametrize(("name", "tolerance_of_each"), [("resnet50", 2e-2), ("minilm", 1e-3)])
def test_all_gradients_match_pytorch(tensorsan, tmp_path, name, tolerance_of_each):
    from tools.gradients.subjects import SUBJECTS, Eager

    subject = SUBJECTS[name]
    eager = Eager(subject)
    names = list(dict.fromkeys([subject.first, *eager.weights]))
    model = subject.write_gradient(names, tmp_path / "grad.onnx")
    onnx.checker.check_model(model)
    for size in "small", "medium":
        feeds = read_npz(MODELS[name].inputs(size))
        expected = eager.gradients(feeds, names)
        for actual in tensorsan.run(model, feeds), load_onnxruntime(model, feeds)():
            of_all, of_each = errors_of(actual, expected)
            print(
                f"{name}, {size}: {of_all:.2g} of the largest gradient, and {of_each:.2g} of a gradient's own"
            )
            assert of_all <= 1e-3 and of_each <= tolerance_of_each


# These end in a softmax, whose sum is a constant.
LOGITS = {"ocr-rec": "p2o.Add.277", "magika": "jax2tf_get_logits_/pjit_get_logits_/MagikaV2/Dense_1/AddV2:0"}


@pytest.mark.parametrize("name", MODELS)
def test_each_model_has_a_gradient_that_another_runtime_agrees_with(tensorsan, tmp_path, name):
    source, target = MODELS[name].fetch(), tmp_path / "grad.onnx"
    output = LOGITS.get(name) or onnx.load(source, load_external_data=False).graph.output[0].name
    result = tensorsan.raw("grad", source, "--of", output, "--wrt", "*", "-o", target)
    assert result.returncode == 0, result.stderr
    feeds = read_npz(MODELS[name].inputs("small"))
    actual, expected = tensorsan.run(target, feeds), load_onnxruntime(target, feeds)()
    expected.pop("grad_scales", None)  # Piper's scales multiply random draws.
    largest = max(np.abs(value).max() for value in expected.values())
    assert largest > 0
    assert [
        key for key, value in expected.items() if not np.abs(actual[key] - value).max() <= 1e-3 * largest
    ] == []
    for file in tmp_path.rglob("*.*"):
        file.unlink()
