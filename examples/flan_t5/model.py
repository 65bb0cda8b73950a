"""The encoder of a published T5, and one ordinary prompt."""

import torch
import transformers

REPOSITORY = "google/flan-t5-small"
PROMPT = "translate English to German: The night train to Lisbon left twenty minutes late."


class Encoder(torch.nn.Module):
    def __init__(self, repository: str = REPOSITORY) -> None:
        super().__init__()
        self.encoder = transformers.T5EncoderModel.from_pretrained(repository).encoder

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def tokenize(texts: list[str], repository: str = REPOSITORY) -> dict[str, torch.Tensor]:
    tokens = transformers.AutoTokenizer.from_pretrained(repository)(texts, padding=True, return_tensors="pt")
    return {"input_ids": tokens.input_ids, "attention_mask": tokens.attention_mask}
