"""Pads, pixel shuffles and element lookups run on kernels, and equal onnx.reference exactly."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

X = np.random.default_rng(0).standard_normal((2, 18, 6, 9)).astype(np.float32)


def model(body, **weights):
    proto = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 19]> g (float[2, 18, 6, 9] x) => (y) {{ {body} }}'
    )
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(w), n) for n, w in weights.items())
    return proto


def indices(shape, rows, dtype=np.int64):
    return np.random.default_rng(1).integers(-rows, rows, shape).astype(dtype)


def assert_exact(tensorsan, proto, expected):
    for flag in ("--threads=2", "--self-check"):
        np.testing.assert_array_equal(tensorsan.run(proto, {"x": X}, flag)["y"], expected)


def uses_reference(tensorsan, proto):
    profile = tensorsan.raw("bench", tensorsan.save(proto), "--profile", "--runs=1")
    assert profile.returncode == 0, profile.stderr
    return "reference" in profile.stdout


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize("pads", [[0, 0, 5, 1, 0, 0, 2, 8], [1, 0, 0, 3, 0, 2, 4, 0]])
@pytest.mark.parametrize("operand", ["x", "turned"])
def test_padding_with_the_data_is_a_copy(tensorsan, mode, pads, operand):
    body = f'turned = Transpose<perm = [0, 3, 2, 1]>(x) y = Pad<mode = "{mode}">({operand}, pads)'
    proto = model(body, pads=pads)
    assert_exact(tensorsan, proto, ReferenceEvaluator(proto).run(None, {"x": X})[0])
    assert not uses_reference(tensorsan, proto)


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_padding_may_be_longer_than_the_data(tensorsan, mode):
    proto = model(f'y = Pad<mode = "{mode}">(x, pads)', pads=[0, 0, 7, 0, 0, 0, 0, 9])
    assert_exact(tensorsan, proto, np.pad(X, [(0, 0), (0, 0), (7, 0), (0, 9)], mode))


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ('y = DepthToSpace<blocksize = 3, mode = "DCR">(x)', {}),
        ('y = DepthToSpace<blocksize = 3, mode = "CRD">(x)', {}),
        ("y = SpaceToDepth<blocksize = 3>(x)", {}),
        ('y = Resize<mode = "linear">(x, , , sizes)', {"sizes": X.shape}),
        ("y = GatherElements<axis = -1>(x, at)", {"at": indices((2, 18, 6, 200), 9)}),
        ("y = GatherElements<axis = 1>(x, at)", {"at": indices((2, 5, 6, 9), 18, np.int32)}),
    ],
)
def test_a_movement_has_a_kernel(tensorsan, body, weights):
    proto = model(body, **weights)
    assert_exact(tensorsan, proto, ReferenceEvaluator(proto).run(None, {"x": X})[0])
    assert not uses_reference(tensorsan, proto)


def test_an_element_outside_its_table_is_found(tensorsan):
    proto = model("y = GatherElements<axis = 2>(x, at)", at=indices((2, 18, 1, 9), 7))
    report = tensorsan.check(proto, {"x": X})
    assert report.status == 1, report.text
    assert "error[out-of-bounds]: GatherElements" in report.text
