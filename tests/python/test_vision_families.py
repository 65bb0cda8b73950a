"""Small models of each family of vision networks, with seeded weights, against ONNX Runtime."""

import warnings

import numpy as np
import onnx
import pytest
from domain_cases import by_onnxruntime

pytestmark = pytest.mark.heavy

SIDE = 128
STAGES = {"hidden_sizes": [16, 32, 32, 64], "depths": [1, 1, 1, 1]}
WINDOWS = {"image_size": SIDE, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4}
CLASSIFIERS = {
    "convnext": STAGES,
    "efficientnet": {"width_coefficient": 0.25, "depth_coefficient": 0.3, "hidden_dim": 320},
    "mobilenet_v2": {"depth_multiplier": 0.35},
    "regnet": STAGES | {"embedding_size": 16, "groups_width": 8},
    "swin": WINDOWS,
    "swinv2": WINDOWS,
}
DETECTORS = {"detr": ["stage4"], "deformable_detr": ["stage2", "stage3", "stage4"]}  # And the maps they read.


def seeded(family):
    import torch
    import transformers

    torch.manual_seed(0)
    if family in CLASSIFIERS:
        config = transformers.AutoConfig.for_model(family, **CLASSIFIERS[family])
        network = transformers.AutoModelForImageClassification.from_config(config)
    else:
        sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 64}
        options = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
        backbone = transformers.ResNetConfig(embedding_size=16, out_features=DETECTORS[family], **STAGES)
        config = transformers.AutoConfig.for_model(
            family, backbone_config=backbone, d_model=32, num_queries=10, **options
        )
        network = transformers.AutoModelForObjectDetection.from_config(config)
    with torch.no_grad():  # The usual initial values hide whole branches.
        for name, values in network.named_parameters():
            if values.ndim > 1:
                values.normal_(0, values[0].numel() ** -0.5)
            else:
                values.normal_(0 if name.endswith("bias") else 1, 0.1)
    return network


@pytest.mark.parametrize("family", [*CLASSIFIERS, *DETECTORS])
def test_it_matches_onnx_runtime_and_is_clean(tensorsan, tmp_path, family):
    import torch

    from tools.torch_export import export

    names = ["logits", "pred_boxes"] if family in DETECTORS else ["logits"]

    class Heads(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = seeded(family)

        def forward(self, x):
            outputs = self.network(pixel_values=x)
            return tuple(outputs[name] for name in names)

    path = tmp_path / "model.onnx"
    axes, size = (
        ({0: "batch", 2: "height", 3: "width"}, (96, 80))
        if family == "detr"
        else ({0: "batch"}, (SIDE, SIDE))
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        export(Heads(), path, {"x": torch.zeros(2, 3, SIDE, SIDE)}, names, {"x": axes}, dynamo=False)
    feeds = {"x": np.random.default_rng(0).normal(size=(3, 3, *size)).astype(np.float32)}
    actual = tensorsan.run(path, feeds)
    for name, expected in by_onnxruntime(onnx.load(path), feeds).items():
        assert np.abs(actual[name] - expected).max() < 1e-4 * np.abs(expected).max(), name
    report = tensorsan.check(path, feeds)
    assert not report.errors, report.text
