"""A tiny residual network with a common fp16 bug: its activations grow until an RMS norm's square overflows.

The growth is constructed: each block's output is scaled up, as training tends to do in deep models.
"""

import torch
from torch import Tensor, nn


class RmsNorm(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        # The fix is to keep these three lines in float32.
        squares = x.pow(2)
        variance = squares.mean(dim=-1, keepdim=True)
        return x * torch.rsqrt(variance + 1e-4)


class Block(nn.Module):
    def __init__(self, width: int, gain: float) -> None:
        super().__init__()
        self.norm = RmsNorm()
        self.up = nn.Linear(width, 2 * width, bias=False)
        self.down = nn.Linear(2 * width, width, bias=False)
        self.down.weight.data *= gain

    def forward(self, x: Tensor) -> Tensor:
        return x + self.down(torch.relu(self.up(self.norm(x))))


class DeepResidual(nn.Module):
    def __init__(self, width: int = 16, depth: int = 6, classes: int = 4) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block(width, gain=4.0**layer) for layer in range(depth)))
        self.norm = RmsNorm()
        self.head = nn.Linear(width, classes, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.norm(self.blocks(features)))
