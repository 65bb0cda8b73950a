"""On real models and real data, `convert` is no less accurate than ONNX Runtime's quantiser."""

import onnx
import pytest

from tools.precision.accuracy import compare, first_outputs, rms_error
from tools.zoo.catalog import MODELS

pytestmark = [pytest.mark.zoo, pytest.mark.heavy]


@pytest.mark.parametrize(
    ("name", "to", "least_cosine"),
    [("minilm", "int8", 0.99), ("minilm", "int8-dynamic", 0.99), ("resnet50", "int8", 0.99)],
)
def test_no_less_accurate_than_the_peer(tensorsan, tmp_path, name, to, least_cosine):
    from tools.precision.converters import OURS, convert, peer_for
    from tools.precision.data import read_samples, sample_folders

    source, (calibration, unseen) = MODELS[name].fetch(), sample_folders(name)
    files = {converter: tmp_path / f"{converter}.onnx" for converter in (OURS, peer_for(to))}
    for converter, path in files.items():
        convert(converter, to, source, calibration, path)
    onnx.checker.check_model(files[OURS], full_check=True)
    assert files[OURS].stat().st_size < 0.27 * source.stat().st_size

    samples = read_samples(unseen)
    expected, *outputs = (first_outputs(path, samples) for path in (source, *files.values()))
    ours, theirs = (compare(actual, expected, embeds=name == "minilm") for actual in outputs)
    assert ours.least_cosine >= least_cosine
    assert ours.mean_cosine >= theirs.mean_cosine and ours.rms_error <= theirs.rms_error

    # One code that rounds the other way changes many later ones, so runtimes differ by part of the error.
    here = next(iter(tensorsan.run(files[OURS], samples[0]).values()))
    assert rms_error(here, outputs[0][0]) < ours.rms_error
