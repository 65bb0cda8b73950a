"""A tiny text classifier with a common bug: a text with no tokens makes its pooling divide 0 by 0."""

import torch
from torch import Tensor, nn

PADDING = 0


class AttentionBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, is_token: Tensor) -> Tensor:
        batch, length, width = x.shape
        qkv = self.qkv(x).reshape(batch, length, 3 * self.heads, width // self.heads)
        query, key, value = qkv.transpose(1, 2).split(self.heads, dim=1)
        scores = query @ key.transpose(2, 3) * (width // self.heads) ** -0.5
        scores = torch.where(is_token[:, None, None, :], scores, -1e9)
        mixed = (scores.softmax(dim=-1) @ value).transpose(1, 2).reshape(batch, length, width)
        return self.norm(x + self.project(mixed))


class MeanPooling(nn.Module):
    def forward(self, x: Tensor, is_token: Tensor) -> Tensor:
        weights = is_token.unsqueeze(-1).float()
        total = (x * weights).sum(dim=1)
        count = weights.sum(dim=1)
        return total / count  # The fix is count.clamp(min=1).


class TextClassifier(nn.Module):
    def __init__(self, vocabulary: int = 128, width: int = 32, heads: int = 4, classes: int = 3) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width, padding_idx=PADDING)
        self.attention = AttentionBlock(width, heads)
        self.pooling = MeanPooling()
        self.head = nn.Linear(width, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        is_token = tokens != PADDING
        x = self.attention(self.embedding(tokens), is_token)
        return self.head(self.pooling(x, is_token)).softmax(dim=-1)
