"""`convert` repairs real architectures that fail in fp16."""

import pytest
from half_checks import convert

from tools.outputs import read_npz
from tools.zoo.catalog import MODELS

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "torchscript"])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("failure", ["zeros", "nan"])
def test_the_scaled_llama(tensorsan, tmp_path, failure, attention, dynamo):
    from examples.scaled_llama.export import write

    path, feeds = write(tmp_path, failure, attention, dynamo=dynamo), read_npz(tmp_path / "batch.npz")
    assert tensorsan.check(path, feeds, "--as", "fp16").errors
    converted = convert(tensorsan, path, feeds)
    assert converted.narrow_share >= 0.9
    assert len(converted.wide) < converted.report["nodes"]["all"] / 2
    convert(tensorsan, path, feeds, to="bf16")


@pytest.mark.zoo
@pytest.mark.parametrize(("name", "tolerance"), [("ocr-det", 0.15), ("magika", 0.01)])
def test_a_published_model_that_fails_in_fp16(tensorsan, name, tolerance):
    path, feeds = MODELS[name].fetch(), read_npz(MODELS[name].inputs("medium"))
    assert tensorsan.check(path, feeds, "--as", "fp16").errors
    assert convert(tensorsan, path, feeds, "--tolerance", tolerance).narrow_share >= 0.9
