"""A small Llama with seeded weights. Its failures in fp16 are constructed, by scaling up one MLP."""

import torch
import transformers

VOCABULARY = 256
SCALED_LAYER = 1

# With these gains the MLP's result fits fp16 but its square does not, or the result itself overflows.
GAINS = {"healthy": 1.0, "zeros": 5e5, "nan": 1e8}


class Llama(torch.nn.Module):
    def __init__(self, gain: float = 1.0, attention: str = "sdpa") -> None:
        super().__init__()
        torch.manual_seed(0)
        config = transformers.LlamaConfig(
            vocab_size=VOCABULARY,
            hidden_size=64,
            intermediate_size=176,
            num_hidden_layers=4,
            num_attention_heads=4,
            num_key_value_heads=2,
            attn_implementation=attention,
        )
        self.llama = transformers.LlamaForCausalLM(config)
        # Shared by two weights, so that each still fits fp16.
        mlp = self.llama.model.layers[SCALED_LAYER].mlp
        mlp.up_proj.weight.data *= gain**0.5
        mlp.down_proj.weight.data *= gain**0.5

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.llama(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits


def left_padded_batch() -> dict[str, torch.Tensor]:
    ids = torch.randint(1, VOCABULARY, (3, 12), generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(12) >= torch.tensor([[0], [4], [11]])).long()
    return {"input_ids": ids * mask, "attention_mask": mask}
