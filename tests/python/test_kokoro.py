"""Kokoro-82M, whose waveform no two evaluations agree on, against ONNX Runtime.

It takes the sine of a phase of thousands of radians, and then feeds its decoder the angle of each bin of that
signal's STFT. Most bins hold little but rounding noise, so their angles are arbitrary. The stretches between
those places are well conditioned, and ONNX Runtime repeats each from the values of our run.
"""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tools.outputs import relative_error
from tools.peers import onnxruntime_session
from tools.zoo.sources import HubFile

pytestmark = pytest.mark.heavy

KOKORO = HubFile(
    "onnx-community/Kokoro-82M-v1.0-ONNX",
    "onnx/model.onnx",
    "8fbea51ea711f2af382e88c833d9e288c6dc82ce5e98421ea61c058ce21a34cb",
)
GENERATOR = "/decoder/decoder/generator"
CUTS = {
    "pitch": "/decoder/decoder/Unsqueeze_output_0",
    "phase": f"{GENERATOR}/m_source/l_sin_gen/Transpose_3_output_0",
    "spectrum": f"{GENERATOR}/STFT_output_0",
}
# "Hello world." in phonemes, in a made-up voice.
FEEDS = {
    "input_ids": np.int64([[0, 50, 83, 54, 156, 31, 16, 65, 156, 87, 123, 54, 46, 4, 0]]),
    "style": np.float32(np.random.default_rng(0).normal(0, 0.1, (1, 256))),
    "speed": np.float32([1]),
}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    path = tmp_path_factory.mktemp("kokoro") / "model.onnx"
    KOKORO.write(path)
    yield path
    path.unlink()


def exposed(path):
    model = onnx.load(path)
    model.graph.output.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in CUTS.values()
    )
    return model


def severed(path):
    """Each cut's value is an output, and its users read an input with the cut's name instead."""
    model = exposed(path)
    inputs = {name: cut for cut, name in CUTS.items()}
    for node in model.graph.node:
        node.input[:] = [inputs.get(name, name) for name in node.input]
    model.graph.input.extend(helper.make_tensor_value_info(cut, TensorProto.FLOAT, None) for cut in CUTS)
    return model


def test_each_stretch_matches(tensorsan, published):
    path = tensorsan.save(exposed(published))
    outputs = tensorsan.run(path, FEEDS)
    path.unlink()
    actual = {cut: outputs[name] for cut, name in CUTS.items()}
    oracle = onnxruntime_session(severed(published).SerializeToString(), quick=True)
    waveform, *expected = oracle.run(None, FEEDS | actual)
    for cut, values in zip(CUTS, expected, strict=True):
        assert relative_error(actual[cut], values) < 1e-4, cut
    assert relative_error(tensorsan.run(published, FEEDS)["waveform"], waveform) < 1e-4


def test_onnx_runtime_parts_from_itself(published):
    """If this fails, the waveforms may have become comparable as they are."""
    plain, optimised = (
        onnxruntime_session(published, quick=quick).run(None, FEEDS)[0] for quick in (True, False)
    )
    assert np.linalg.norm(optimised - plain) > 0.1 * np.linalg.norm(plain)


def test_it_is_clean(tensorsan, published):
    report = tensorsan.check(published, FEEDS)
    assert not report.errors, report.text
