"""A finding names the user's line of PyTorch code, whichever exporter wrote the model."""

import inspect

import numpy as np
import pytest

pytestmark = pytest.mark.heavy


def faulty_module():
    import torch

    class Faulty(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = torch.nn.Embedding(10, 4)
            self.linear = torch.nn.Linear(4, 4)

        def forward(self, ids, scale):
            rows = self.embedding(ids)
            gain = torch.log(scale)
            return self.linear(rows) * gain

    torch.manual_seed(0)
    return Faulty()


@pytest.fixture(scope="module", params=[True, False], ids=["dynamo", "torchscript"])
def exported(request, tmp_path_factory):
    import torch

    from tools.torch_export import export

    path = tmp_path_factory.mktemp("export") / "model.onnx"
    inputs = {"ids": torch.tensor([1, 2, 3]), "scale": torch.ones(4)}
    export(faulty_module(), path, inputs, ["y"], {}, dynamo=request.param)
    return path


@pytest.mark.parametrize(
    ("ids", "scale", "kind", "op", "code"),
    [
        ([1, 2, 3], [1, -1, 1, 1], "nan", "Log", "torch.log"),
        # Here the innermost frames are PyTorch's own.
        ([1, 10, 3], [1, 2, 3, 4], "out-of-bounds", "Gather", "self.embedding(ids)"),
    ],
)
def test_a_finding_names_the_source_line(tensorsan, exported, ids, scale, kind, op, code):
    lines, first = inspect.getsourcelines(faulty_module)
    [line] = [number for number, text in enumerate(lines, first) if code in text]

    report = tensorsan.check(exported, {"ids": np.array(ids), "scale": np.array(scale, np.float32)})

    assert [(error["kind"], error["op"]) for error in report.errors] == [(kind, op)], report.text
    assert report.errors[0]["source"].endswith(f"test_torch_sources.py:{line}")
