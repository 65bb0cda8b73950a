"""Exports published weights through transformers."""

import functools
from pathlib import Path

import torch
import transformers

from tools.outputs import Tensors
from tools.torch_export import export

_STEP_INPUTS = ("input_ids", "attention_mask", "position_ids")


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


class _TextEncoder(torch.nn.Module):
    def __init__(self, repository: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(repository)

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        result = self.model(input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids)
        return result.last_hidden_state, result.pooler_output


class _SpeechEncoder(torch.nn.Module):
    def __init__(self, repository: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(repository).get_encoder()

    def forward(self, input_features: torch.Tensor) -> torch.Tensor:
        return self.model(input_features).last_hidden_state


class _CachedDecoder(torch.nn.Module):
    """Takes tokens, mask and positions, then each layer's past key and value."""

    def __init__(self, repository: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)

    def cache_names(self, prefix: str) -> list[str]:
        layers = range(self.model.config.num_hidden_layers)
        return [f"{prefix}.{layer}.{part}" for layer in layers for part in ("key", "value")]

    def zero_past(self, batch: int, length: int) -> dict[str, torch.Tensor]:
        shape = (batch, self.model.config.num_key_value_heads, length, self.model.config.head_dim)
        return {name: torch.zeros(shape) for name in self.cache_names("past_key_values")}

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ids, mask, positions, *past = inputs
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            # `update` would leave a Concat with an empty tensor in the graph.
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        result = self.model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


@functools.lru_cache(maxsize=1)
def _cached_decoder(repository: str) -> _CachedDecoder:
    return _CachedDecoder(repository)


def past_of(repository: str, prompt: Tensors) -> Tensors:
    """The keys and values that the decoder makes of `prompt`, which may have no tokens."""
    decoder = _cached_decoder(repository)
    ids, mask, positions = map(torch.tensor, (prompt[x] for x in _STEP_INPUTS))
    past = decoder.zero_past(len(ids), 0)
    with torch.no_grad():
        present = decoder(ids, mask, positions, *past.values())[1:] if ids.numel() else past.values()
    return {name: x.contiguous().numpy() for name, x in zip(past, present, strict=True)}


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


def export_text_encoder(repository: str, path: Path, *, dynamo: bool) -> None:
    ids = torch.arange(16).reshape(2, 8)
    inputs = {"input_ids": ids, "attention_mask": (ids != 15).long(), "token_type_ids": ids * 0}
    dynamic_axes = {name: {0: "batch", 1: "sequence"} for name in [*inputs, "last_hidden_state"]}
    dynamic_axes["pooler_output"] = {0: "batch"}
    outputs = ["last_hidden_state", "pooler_output"]
    export(_TextEncoder(repository), path, inputs, outputs, dynamic_axes, dynamo=dynamo)


def export_speech_encoder(repository: str, path: Path, *, dynamo: bool) -> None:
    encoder = _SpeechEncoder(repository)
    config = encoder.model.config
    inputs = {"input_features": torch.zeros(2, config.num_mel_bins, 2 * config.max_source_positions)}
    dynamic_axes = {name: {0: "batch"} for name in [*inputs, "last_hidden_state"]}
    export(encoder, path, inputs, ["last_hidden_state"], dynamic_axes, dynamo=dynamo)


def export_cached_decoder(repository: str, path: Path, *, dynamo: bool) -> None:
    """With the names that Optimum gives to inputs and outputs."""
    decoder = _cached_decoder(repository)
    ids, mask = torch.arange(8).reshape(2, 4), (torch.arange(18).reshape(2, 9) != 9).long()
    past, present = decoder.zero_past(2, 5), decoder.cache_names("present")
    inputs = dict(zip(_STEP_INPUTS, (ids, mask, ids % 4 + 5), strict=True)) | past
    dynamic_axes = {name: {0: "batch", 1: "sequence"} for name in [*_STEP_INPUTS, "logits"]}
    dynamic_axes["attention_mask"] = {0: "batch", 1: "total"}
    dynamic_axes |= {name: {0: "batch", 2: "past"} for name in past}
    dynamic_axes |= {name: {0: "batch", 2: "total"} for name in present}
    export(decoder, path, inputs, ["logits", *present], dynamic_axes, dynamo=dynamo, variadic=True)
