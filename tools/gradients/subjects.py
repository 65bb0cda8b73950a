"""Models of the zoo beside the PyTorch modules that they were exported from."""

import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tools.outputs import Tensors
from tools.paths import program
from tools.zoo.catalog import MODELS


def _resnet() -> torch.nn.Module:
    """The file has its batch norms folded. So has this, and both then do the same work."""
    module: Any = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    for layer in list(module.modules()):
        if hasattr(layer, "normalization"):
            layer.convolution = fuse_conv_bn_eval(layer.convolution, layer.normalization)
            layer.normalization = torch.nn.Identity()
    return module


def _minilm() -> torch.nn.Module:
    repository = "sentence-transformers/all-MiniLM-L6-v2"
    module: Any = transformers.AutoModel.from_pretrained(repository, add_pooling_layer=False)
    module.embeddings.word_embeddings.padding_idx = None  # Else that row's gradient is withheld.
    return module.eval()


@dataclass(frozen=True)
class Subject:
    name: str
    load: Callable[[], torch.nn.Module]
    output: str
    first: str  # The input, or if the inputs are integers, the last weight before the first layer.

    def write_gradient(self, names: Sequence[str], path: Path) -> Path:
        source = MODELS[self.name].fetch()
        command = [program(), "grad", source, "--of", self.output, "-o", path, "--wrt", *names]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        return path


SUBJECTS = {
    "resnet50": Subject("resnet50", _resnet, "logits", "pixel_values"),
    "minilm": Subject("minilm", _minilm, "last_hidden_state", "embeddings.LayerNorm.bias"),
}


class Eager:
    """PyTorch's side. Weights go by their names in the file."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.module = subject.load()
        self._transposed: set[str] = set()
        self.weights: dict[str, torch.Tensor] = {}
        stored = {
            tensor.name: onnx.numpy_helper.to_array(tensor)
            for tensor in onnx.load(MODELS[subject.name].fetch()).graph.initializer
        }
        for parameter in self.module.parameters():
            self.weights[self._find(parameter.detach().numpy(), stored)] = parameter

    def _find(self, weight: np.ndarray, stored: Tensors) -> str:
        """An exporter renames the weights that it folds or transposes, so they are found by value."""
        slack = 1e-4 * np.abs(weight).max()
        for name, value in stored.items():
            for form in (weight, weight.T):
                if form.shape != value.shape or np.abs(form[0] - value[0]).max() > slack:
                    continue
                if np.abs(form - value).max() <= slack and name not in self.weights:
                    self._transposed |= set() if form is weight else {name}
                    return name
        raise LookupError(f"the file lacks a weight of the shape {weight.shape}")

    def prepare(self, feeds: Tensors, names: Sequence[str]) -> Callable[[], tuple[torch.Tensor, ...]]:
        """A call runs forward and backward, and gives the gradients of `names`."""
        inputs = {name: torch.tensor(value) for name, value in feeds.items()}
        tensors = inputs | self.weights
        for name, tensor in tensors.items():
            tensor.requires_grad_(name in names)
        chosen = [tensors[name] for name in names]
        return lambda: torch.autograd.grad(getattr(self.module(**inputs), self._subject.output).sum(), chosen)

    def gradients(self, feeds: Tensors, names: Sequence[str]) -> Tensors:
        return {
            f"grad_{name}": gradient.numpy().T if name in self._transposed else gradient.numpy()
            for name, gradient in zip(names, self.prepare(feeds, names)(), strict=True)
        }
