"""Each family of torchvision's classifiers, and DETR, with seeded weights, against ONNX Runtime."""

import warnings

import numpy as np
import pytest

from tools.outputs import TOLERANCE, relative_error
from tools.peers import onnxruntime_session
from tools.zoo.inputs import photos

pytestmark = pytest.mark.heavy

SIDE = 64
BARE = {"aux_logits": False, "init_weights": False, "transform_input": True}
# The smallest member of each family, with its options and the side of its images.
CLASSIFIERS = {
    "alexnet": ({}, 224),  # Its adaptive pool can only be exported where it changes nothing.
    "convnext_tiny": ({}, SIDE),
    "densenet121": ({}, SIDE),
    "efficientnet_b0": ({}, SIDE),
    "efficientnet_v2_s": ({}, SIDE),
    "googlenet": (BARE, SIDE),
    "inception_v3": (BARE, 107),
    "maxvit_t": ({}, 224),
    "mnasnet0_5": ({}, SIDE),
    "mobilenet_v2": ({}, SIDE),
    "mobilenet_v3_small": ({}, SIDE),
    "regnet_x_400mf": ({}, SIDE),
    "regnet_y_400mf": ({}, SIDE),
    "resnet18": ({}, SIDE),
    "resnext50_32x4d": ({}, SIDE),
    "shufflenet_v2_x0_5": ({}, SIDE),
    "squeezenet1_1": ({}, SIDE),
    "swin_t": ({}, SIDE),
    "swin_v2_t": ({}, SIDE),
    "vgg11": ({}, 224),  # As for AlexNet.
    "vit_b_16": ({"image_size": SIDE}, SIDE),
    "wide_resnet50_2": ({}, SIDE),
}
DETECTORS = {"detr": ["stage4"], "deformable_detr": ["stage2", "stage3", "stage4"]}  # And the maps they read.


def images(count, height, width):
    """Noise in a tint and a contrast for each image, which a global pool does not average away."""
    random = np.random.default_rng(0)
    tints, contrasts = random.normal(size=(count, 3, 1, 1)), random.uniform(0.5, 1.5, (count, 1, 1, 1))
    return np.float32(random.normal(tints, contrasts, (count, 3, height, width)))


def randomize(network):
    """The usual initial values hide whole branches: some scales are 1e-6, and some heads are zero."""
    import torch

    torch.manual_seed(0)
    with torch.no_grad():
        for name, values in network.named_parameters():
            if name.endswith("layer_scale"):
                values.normal_(0, 0.5)
            elif values.ndim > 1:
                gain = 2 if values.ndim == 4 else 1  # A convolution makes up for its ReLU.
                values.normal_(0, (gain / values[0].numel()) ** 0.5)
            else:
                values.normal_(0 if name.endswith("bias") else 1, 0.1)
    return network.eval()


def calibrate(network, x):
    """Gives batch norms the statistics of `x`, without which a deep network forgets its input."""
    import torch

    norms = [module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1
        norm.train()
    if norms:
        with torch.no_grad():
            network(torch.from_numpy(x))
    return network.eval()


def exported(network, folder, example, outputs, axes):
    import torch

    from tools.torch_export import export

    path = folder / "model.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        export(network, path, {"x": torch.from_numpy(example)}, outputs, {"x": axes}, dynamo=False)
    return path


def assert_matches_and_is_clean(tensorsan, path, x, tolerance=1e-4):
    actual = tensorsan.run(path, {"x": x})
    results = onnxruntime_session(path, quick=True).run(list(actual), {"x": x})
    for name, expected in zip(actual, results, strict=True):
        assert relative_error(expected[0], expected[1]) > 0.01, f"{name} hardly depends on the image"
        assert relative_error(actual[name], expected) < tolerance, name
    report = tensorsan.check(path, {"x": x})
    assert not report.errors, report.text
    path.unlink()  # Together they take 2 GB.


def test_no_module_of_classifiers_is_left_out():
    from torchvision import models

    def modules(names):
        return {models.get_model_builder(name).__module__ for name in names}

    assert modules(CLASSIFIERS) == modules(models.list_models(models))


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier(tensorsan, tmp_path, monkeypatch, name):
    from torchvision import models

    # The exporter does not know PyTorch's fused attention.
    monkeypatch.setattr("torch.backends.mha.get_fastpath_enabled", lambda: False)
    options, side = CLASSIFIERS[name]
    x = images(6, side, side)
    network = calibrate(randomize(models.get_model(name, **options)), x)
    path = exported(network, tmp_path, x[:2], ["logits"], {0: "batch"})
    # Seeded layers amplify rounding: on Inception, ONNX Runtime itself is 6e-5 from float64.
    assert_matches_and_is_clean(tensorsan, path, x[:3], TOLERANCE)


def with_heads(detector):
    import torch

    class Heads(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.detector = detector

        def forward(self, x):
            outputs = self.detector(pixel_values=x)
            return outputs.logits, outputs.pred_boxes

    return Heads()


@pytest.mark.parametrize("family", DETECTORS)
def test_a_small_detector(tensorsan, tmp_path, family):
    import transformers

    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 64}
    options = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    backbone = transformers.ResNetConfig(
        embedding_size=16, hidden_sizes=[16, 32, 32, 64], depths=[1, 1, 1, 1], out_features=DETECTORS[family]
    )
    config = transformers.AutoConfig.for_model(
        family, backbone_config=backbone, d_model=32, num_queries=10, **options
    )
    network = with_heads(randomize(transformers.AutoModelForObjectDetection.from_config(config)))
    axes, size = (
        ({0: "batch", 2: "height", 3: "width"}, (96, 80)) if family == "detr" else ({0: "batch"}, (128, 128))
    )
    path = exported(network, tmp_path, images(2, 128, 128), ["logits", "pred_boxes"], axes)
    assert_matches_and_is_clean(tensorsan, path, images(3, *size))


def published_detr():
    """Its backbone is stored in the names of timm, and is loaded into transformers' own ResNet-50."""
    import transformers

    repository = "facebook/detr-resnet-50"
    stored = transformers.DetrConfig.get_config_dict(repository)[0]
    config = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(out_features=["stage4"]), num_labels=len(stored["id2label"])
    )
    names = {
        r"model\.conv1": "model.embedder.embedder.convolution",
        r"model\.bn1": "model.embedder.embedder.normalization",
    }
    for stage in range(4):
        old, new = rf"layer{stage + 1}\.(\d)\.", rf"encoder.stages.{stage}.layers.\1."
        for index, (short, long) in enumerate([("conv", "convolution"), ("bn", "normalization")]):
            names[rf"{old}downsample\.{index}"] = f"{new}shortcut.{long}"
            names |= {f"{old}{short}{i + 1}": f"{new}layer.{i}.{long}" for i in range(3)}
    network, loading = transformers.DetrForObjectDetection.from_pretrained(
        repository, config=config, key_mapping=names, output_loading_info=True
    )
    assert not loading["missing_keys"]
    return network


def test_the_published_detr(tensorsan, tmp_path):
    axes = {0: "batch", 2: "height", 3: "width"}
    path = exported(
        with_heads(published_detr()), tmp_path, images(2, 128, 128), ["logits", "pred_boxes"], axes
    )
    assert_matches_and_is_clean(
        tensorsan, path, photos(np.random.default_rng(0), 2, 224, 288)["pixel_values"]
    )
