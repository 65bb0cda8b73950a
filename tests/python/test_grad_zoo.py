"""The gradients of real models are PyTorch's, and those of the whole zoo are ONNX Runtime's."""

import numpy as np
import onnx
import pytest

from tools.outputs import read_npz
from tools.peers import load_onnxruntime
from tools.zoo.catalog import MODELS

pytestmark = [pytest.mark.zoo, pytest.mark.heavy]


def show_choices(path):
    """Makes outputs of what each Relu gives, and of the places that each MaxPool chooses."""
    model = onnx.load(path)
    relus = [node.output[0] for node in model.graph.node if node.op_type == "Relu"]
    pools = [
        node.output[1] for node in model.graph.node if node.op_type == "MaxPool" and len(node.output) > 1
    ]
    for names, element in (relus, onnx.TensorProto.FLOAT), (pools, onnx.TensorProto.INT64):
        model.graph.output.extend(
            onnx.helper.make_tensor_value_info(name, element, [None] * 4) for name in names
        )
    onnx.save(model, path)
    return relus, pools


def impose_choices(module, relus, pools):
    """Rounding decides a few near ties, which alone moves gradients by up to 1%. So PyTorch follows
    the other's choices, after checking that they change its results by no more than rounding."""
    import torch

    relus, pools = iter(relus), iter(pools)

    def follow(layer, inputs, result):
        if isinstance(layer, torch.nn.ReLU):
            chosen = inputs[0] * torch.tensor(next(relus) > 0)
        else:
            chosen = inputs[0].take(torch.tensor(next(pools)))
        assert (chosen - result).abs().max() <= 1e-4 * result.abs().max()
        return chosen

    layers = [layer for layer in module.modules() if isinstance(layer, torch.nn.ReLU | torch.nn.MaxPool2d)]
    return [layer.register_forward_hook(follow) for layer in layers]


@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_all_gradients_match_pytorch(tensorsan, tmp_path, name):
    from tools.gradients.subjects import SUBJECTS, Eager

    subject, feeds = SUBJECTS[name], read_npz(MODELS[name].inputs("medium"))
    eager = Eager(subject)
    names = list(dict.fromkeys([subject.first, *eager.weights]))
    model = subject.write_gradient(names, tmp_path / "grad.onnx")
    onnx.checker.check_model(model)
    relus, pools = show_choices(model)
    for actual in tensorsan.run(model, feeds), load_onnxruntime(model, feeds)():
        hooks = impose_choices(eager.module, [actual[key] for key in relus], [actual[key] for key in pools])
        expected = eager.gradients(feeds, names)
        for hook in hooks:
            hook.remove()
        # A softmax cancels the bias of its keys, whose gradient is then rounding alone.
        scales = {key: np.abs(expected[key.replace("key.bias", "query.bias")]).max() for key in expected}
        errors = {key: np.abs(actual[key] - value).max() / scales[key] for key, value in expected.items()}
        print(f"{name}: the largest error is {max(errors.values()):.2g}")
        assert {key: error for key, error in errors.items() if not error <= 1e-3} == {}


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
    error = (
        sum(np.square(actual[key] - value).sum(dtype=np.float64) for key, value in expected.items()) ** 0.5
    )
    size = sum(np.square(value).sum(dtype=np.float64) for value in expected.values()) ** 0.5
    print(f"{name}: the error is {error / size:.2g} of the norm")
    assert error < 5e-3 * size  # Rounding may decide a Relu.
    for file in tmp_path.rglob("*.*"):
        file.unlink()
