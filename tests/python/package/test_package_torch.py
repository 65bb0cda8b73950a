"""PyTorch's modules and tensors."""

import inspect

import numpy as np
import pytest
from onnx_builders import echo
from package_helpers import layer

import tensorsan as ts
import tensorsan.onnxruntime as ort

pytestmark = [pytest.mark.package, pytest.mark.heavy]


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def pooling(torch):
    class Pooling(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(
                torch.nn.Linear(4, 4), torch.nn.Dropout(), torch.nn.LayerNorm(4)
            )

        def forward(self, x, mask, scale=1.0):
            first, second = self.layers(x).chunk(2, dim=-1)
            total = (first * second * mask[..., None]).sum(1)
            return scale * total / mask.sum(1, keepdim=True)  # The fault.

    return Pooling()


def line_of_the_fault(module):
    lines, first = inspect.getsourcelines(type(module))
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if 'The fault' in line)}"


def test_a_finding_points_into_the_modules_source(torch, pooling):
    x, full, empty = torch.randn(2, 3, 4, requires_grad=True), torch.ones(2, 3), torch.zeros(2, 3)
    ts.testing.assert_clean(pooling, (x, full, 2.0))
    report = ts.check(pooling, samples=[{"mask": full, "x": x}, {"x": x, "mask": empty.numpy()}])
    (error,) = report.errors
    assert (error.kind, error.sample, error.source) == ("nan", "sample 1", line_of_the_fault(pooling))
    assert "# The fault." in report.to_html()
    assert all(part.training for part in pooling.modules())


def test_a_convolution_keeps_its_line(torch):
    class Stem(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)
            torch.nn.init.constant_(self.conv.weight, 5000)

        def forward(self, x):
            return self.norm(self.conv(x))  # The fault.

    error = ts.check(Stem(), torch.ones(1, 3, 8, 8), precision="fp16").errors[0]
    assert (error.kind, error.module, error.source) == ("overflow", "conv", line_of_the_fault(Stem()))
    with pytest.raises(ValueError, match="example inputs"):
        ts.check(Stem())


def test_tensors_go_in_and_out_through_dlpack(torch):
    session, x = ts.load(layer()), torch.randn(64, 3).T
    y = session.run(x)["y"]
    np.testing.assert_array_equal(y, session.run(x.numpy().copy())["y"])
    np.testing.assert_array_equal(y, session.run(torch.nn.Parameter(x))["y"])
    assert torch.from_dlpack(y).data_ptr() == y.ctypes.data

    import ml_dtypes

    narrow = torch.randn(5).bfloat16()
    value = ort.OrtValue.from_dlpack(narrow)
    assert (value.data_ptr(), value.data_type()) == (narrow.data_ptr(), "tensor(bfloat16)")
    (result,) = ort.InferenceSession(echo([5], ml_dtypes.bfloat16).SerializeToString()).run_with_ort_values(
        None, {"x": value}
    )
    assert torch.from_dlpack(result).data_ptr() == result.data_ptr()
    assert torch.equal(torch.from_dlpack(result), narrow)
