"""Watches a PyTorch module for NaN and infinity."""

from collections.abc import Mapping
from functools import partial

import torch


def non_finite_modules(
    module: torch.nn.Module, inputs: Mapping[str, torch.Tensor]
) -> tuple[list[str], torch.Tensor]:
    """The submodules whose results are not finite, in the order in which they return, and the output."""
    names = []

    def watch(name: str, _module: object, _inputs: object, result: object) -> None:
        if isinstance(result, torch.Tensor) and not result.isfinite().all():
            names.append(name)

    hooks = [part.register_forward_hook(partial(watch, name)) for name, part in module.named_modules()]
    try:
        with torch.no_grad():
            return names, module(**inputs)
    finally:
        for hook in hooks:
            hook.remove()
