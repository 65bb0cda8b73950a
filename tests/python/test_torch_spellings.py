"""Norms and GELUs reach their kernels, whichever exporter and opset spelled them."""

import re

import numpy as np
import pytest

from tools.outputs import mismatches
from tools.peers import load_onnxruntime

pytestmark = pytest.mark.heavy


def layers():
    import torch
    from torch import nn
    from torch.nn import functional

    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.convs = nn.ModuleList(nn.Conv2d(8, 8, 3) for _ in range(4))
            self.group = nn.GroupNorm(2, 8)
            self.instance = nn.InstanceNorm2d(8, affine=True)
            self.layer = nn.LayerNorm(8)
            self.gain = nn.Parameter(torch.rand(8))
            self.shift = nn.Parameter(torch.rand(8))

        def over_channels(self, x):
            mean = x.mean(1, keepdim=True)
            variance = (x - mean).pow(2).mean(1, keepdim=True)
            return (
                self.gain[:, None, None] * ((x - mean) / torch.sqrt(variance + 1e-6))
                + self.shift[:, None, None]
            )

        def forward(self, x):
            x = functional.silu(self.group(self.convs[0](functional.pad(x, (1, 1, 2, 0)))))
            x = functional.gelu(self.instance(self.convs[1](x)))
            x = self.convs[3](self.over_channels(self.convs[2](x))).flatten(2).transpose(1, 2)
            x = functional.gelu(self.layer(x), approximate="tanh")
            x = self.gain * (x * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)
            x = 0.5 * x * (1 + torch.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))
            return functional.layer_norm(x, (8,))

    torch.manual_seed(0)
    return Layers().eval()


@pytest.mark.parametrize(
    ("dynamo", "opset"), [(False, 11), (False, 17), (False, 20), (True, 18), (True, 21), (True, 23)]
)
def test_each_spelling_is_recognised(tensorsan, tmp_path, dynamo, opset):
    import torch

    path, x = tmp_path / "model.onnx", np.random.default_rng(0).standard_normal((2, 8, 12, 12), np.float32)
    options = {"input_names": ["x"], "output_names": ["y"], "opset_version": opset, "dynamo": dynamo}
    torch.onnx.export(layers(), (torch.from_numpy(x),), path, **options)
    lines = tensorsan.raw("inspect", path, "--lowered").stdout.splitlines()
    # A transpose of one value for each channel moves nothing.
    lowered = re.findall(r"= (\w+)\(", "".join(line for line in lines if "[2, 1, 1, 8]" not in line))
    expected = {"LayerNormalization": 3, "RMSNormalization": 1, "Gelu": 3, "Transpose": 1}
    expected |= {"Pad": 0, "InstanceNormalization": 0, "GroupNormalization": 0}
    assert {op: lowered.count(op) for op in expected} == expected
    assert mismatches(tensorsan.run(path, {"x": x}), load_onnxruntime(path, {"x": x})()) == []
