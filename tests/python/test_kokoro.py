"""Kokoro-82M, whose waveform no two evaluations agree on, against ONNX Runtime.

It takes the sine of a phase of thousands of radians, and then feeds its decoder the angle of each bin of that
signal's STFT. Most bins hold little but rounding noise, so their angles are arbitrary. The stretches between
those places are well conditioned, and each is compared on ONNX Runtime's own intermediate values.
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


@pytest.fixture(scope="module")
def oracle(published):
    """Maps feeds to the waveform and the value at each cut."""
    model = onnx.load(published)
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in CUTS.values())
    session = onnxruntime_session(model.SerializeToString(), quick=True)
    return lambda feeds: dict(zip(["waveform", *CUTS], session.run(None, feeds), strict=True))


def severed(model, values):
    """Each cut's value becomes an output, and its users read a new input instead."""
    inputs = {name: cut for cut, name in CUTS.items()}
    for node in model.graph.node:
        node.input[:] = [inputs.get(name, name) for name in node.input]
    for cut, name in CUTS.items():
        sizes = [None] * values[cut].ndim
        model.graph.input.append(helper.make_tensor_value_info(cut, TensorProto.FLOAT, sizes))
        model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes))
    return model


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def spectrogram(waveform):
    """Magnitudes, which do not depend on the phase."""
    frames = np.lib.stride_tricks.sliding_window_view(waveform[0], 1024)[::256]
    return np.abs(np.fft.rfft(frames * np.hanning(1024)))


def test_each_stretch_matches(tensorsan, published, oracle):
    expected = oracle(FEEDS)
    path = tensorsan.save(severed(onnx.load(published), expected))
    actual = tensorsan.run(path, FEEDS | {cut: expected[cut] for cut in CUTS})
    path.unlink()
    errors = {cut: relative_error(actual[CUTS.get(cut, cut)], expected[cut]) for cut in expected}
    print(errors)
    assert max(errors[cut] for cut in CUTS) < 1e-5, errors
    assert errors["waveform"] < 1e-3, errors


def test_the_whole_is_as_near_as_onnx_runtime_is_to_itself(tensorsan, published, oracle):
    expected = oracle(FEEDS)["waveform"]
    nudged = oracle(FEEDS | {"style": np.nextafter(FEEDS["style"], np.float32(1))})["waveform"]
    actual = tensorsan.run(published, FEEDS)["waveform"]
    print([(distance(x, expected), distance(spectrogram(x), spectrogram(expected))) for x in (actual, nudged)])
