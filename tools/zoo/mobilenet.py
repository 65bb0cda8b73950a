"""MobileNetV3-Large (Howard et al., 2019), with seeded weights."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from tools.torch_export import export
from tools.zoo.inputs import photos

# Kernel, expanded channels, output channels, squeeze-and-excite, activation, stride.
_BLOCKS = (
    (3, 16, 16, False, nn.ReLU, 1),
    (3, 64, 24, False, nn.ReLU, 2),
    (3, 72, 24, False, nn.ReLU, 1),
    (5, 72, 40, True, nn.ReLU, 2),
    (5, 120, 40, True, nn.ReLU, 1),
    (5, 120, 40, True, nn.ReLU, 1),
    (3, 240, 80, False, nn.Hardswish, 2),
    (3, 200, 80, False, nn.Hardswish, 1),
    (3, 184, 80, False, nn.Hardswish, 1),
    (3, 184, 80, False, nn.Hardswish, 1),
    (3, 480, 112, True, nn.Hardswish, 1),
    (3, 672, 112, True, nn.Hardswish, 1),
    (5, 672, 160, True, nn.Hardswish, 2),
    (5, 960, 160, True, nn.Hardswish, 1),
    (5, 960, 160, True, nn.Hardswish, 1),
)


def _conv_norm(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    norm = nn.BatchNorm2d(outputs, eps=1e-3, momentum=None)
    nn.init.uniform_(norm.weight, 0.5, 1.5)
    nn.init.normal_(norm.bias, 0.2, 0.3)
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), norm]


class _SqueezeExcite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        squeezed = -(-channels // 32) * 8  # A quarter, rounded up to a multiple of 8.
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, squeezed, 1),
            nn.ReLU(),
            nn.Conv2d(squeezed, channels, 1),
            nn.Hardsigmoid(),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.gate(x)


class _Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def _network() -> nn.Module:
    channels = 16
    stages = [*_conv_norm(3, channels, 3, 2), nn.Hardswish()]
    for kernel, expanded, outputs, excite, activation, stride in _BLOCKS:
        layers = [*_conv_norm(channels, expanded), activation()] if expanded != channels else []
        layers += [*_conv_norm(expanded, expanded, kernel, stride, groups=expanded), activation()]
        layers += [_SqueezeExcite(expanded)] if excite else []
        layers += _conv_norm(expanded, outputs)
        stages.append((_Residual if stride == 1 and channels == outputs else nn.Sequential)(*layers))
        channels = outputs
    stages += [*_conv_norm(channels, 960), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*stages, nn.Linear(960, 1280), nn.Hardswish(), nn.Linear(1280, 1000))


def export_mobilenet(seed: int, path: Path) -> None:
    torch.manual_seed(seed)
    network = _network()
    # With the default statistics the signal dies out, and the logits are only the last bias.
    pixels = torch.from_numpy(photos(np.random.default_rng(seed), 8, 224, 224)["pixel_values"])
    with torch.no_grad():
        network.train()(pixels)
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}}
    export(network, path, {"pixel_values": pixels[:2]}, ["logits"], axes, dynamo=False)
