"""Exports published weights through transformers."""

from pathlib import Path

import torch
import transformers

from tools.torch_export import export


class _Classifier(torch.nn.Module):
    def __init__(self, repository: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForImageClassification.from_pretrained(repository)

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=pixel_values).logits


class _Decoder(torch.nn.Module):
    def __init__(self, repository: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(repository)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits


def export_image_classifier(repository: str, path: Path, *, dynamo: bool, any_resolution: bool) -> None:
    axes = {0: "batch", 2: "height", 3: "width"} if any_resolution else {0: "batch"}
    inputs = {"pixel_values": torch.zeros(2, 3, 224, 224)}
    dynamic_axes = {"pixel_values": axes, "logits": {0: "batch"}}
    export(_Classifier(repository), path, inputs, ["logits"], dynamic_axes, dynamo=dynamo)


def export_language_model(repository: str, path: Path, *, dynamo: bool) -> None:
    ids = torch.arange(16).reshape(2, 8)
    inputs = {"input_ids": ids, "attention_mask": (ids != 8).long()}
    dynamic_axes = {name: {0: "batch", 1: "sequence"} for name in [*inputs, "logits"]}
    export(_Decoder(repository), path, inputs, ["logits"], dynamic_axes, dynamo=dynamo)
