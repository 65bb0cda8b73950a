"""Real architectures: no error where they are healthy, and the right source line where fp16 breaks them."""

import linecache

import numpy as np
import onnx
import pytest

from tools.campaign.oracle import harm
from tools.outputs import mismatches, read_npz, relative_error
from tools.peers import load_onnxruntime
from tools.stepwise import Evaluator, Rounding
from tools.zoo.catalog import MODELS
from tools.zoo.inputs import padded

pytestmark = pytest.mark.heavy

TOLERANCE = 0.01  # The default of `check --tolerance`.


def evaluate(path, feeds, *roundings):
    model, evaluator = onnx.load(path, load_external_data=False), Evaluator(path.parent)
    return [evaluator.run(model, feeds, rounding) for rounding in roundings]


def assert_no_error(tensorsan, path, feeds, *flags):
    report = tensorsan.check(path, feeds, *flags)
    assert (report.status, report.errors) == (0, []), report.text


def assert_healthy(tensorsan, path, feeds):
    assert not feeds["attention_mask"].all()
    assert mismatches(tensorsan.run(path, feeds), load_onnxruntime(path, feeds)()) == []
    assert_no_error(tensorsan, path, feeds)


def source_line(finding):
    file, line = finding["source"].rsplit(":", 1)
    return linecache.getline(file, int(line))


@pytest.mark.zoo
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", ["minilm", "distilgpt2"])
def test_a_padded_batch_is_healthy(tensorsan, name, side):
    path = MODELS[name].fetch()
    assert_healthy(tensorsan, path, padded(read_npz(MODELS[name].inputs("medium")), side))


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_left_padded_llama_is_healthy(tensorsan, tmp_path, attention):
    from examples.scaled_llama.export import write

    path, feeds = write(tmp_path, "healthy", attention), read_npz(tmp_path / "batch.npz")
    assert_healthy(tensorsan, path, feeds)
    for narrow in ("fp16", "bf16"):
        assert_agrees_with_true_rounding(tensorsan, path, feeds, narrow)


def test_a_t5_encoder_is_healthy(tensorsan, tmp_path):
    from examples.flan_t5.model import PROMPT, Encoder, tokenize
    from examples.saving import save_text_model

    repository = "google-t5/t5-small"
    path = save_text_model(Encoder(repository), tmp_path, "hidden")
    feeds = {name: x.numpy() for name, x in tokenize([PROMPT, "summarize: It rained."], repository).items()}
    for side in ("right", "left"):
        assert_healthy(tensorsan, path, padded(feeds, side))


def assert_agrees_with_true_rounding(tensorsan, path, feeds, narrow):
    """There is an error if and only if the type's bounds change an output, beyond its rounding noise."""
    bounded, unbounded = evaluate(path, feeds, Rounding(narrow), Rounding(narrow, bounded=False))
    change = harm(bounded, unbounded, feeds)
    # One subnormal makes all later values round differently, so the two runs have independent noise.
    is_harmed = change > TOLERANCE and change > 3 * harm(unbounded, *evaluate(path, feeds, None), feeds)
    report = tensorsan.check(path, feeds, "--as", narrow)
    assert bool(report.errors) == is_harmed, f"an output changes by {change}\n{report.text}"
    # A clamped weight makes no infinity for the evaluator to see.
    if report.errors and report.errors[0]["op"] not in (None, "Constant"):
        assert report.errors[0]["node"] == bounded.first_worse_than(unbounded), report.text


@pytest.mark.zoo
@pytest.mark.parametrize("narrow", ["fp16", "bf16"])
@pytest.mark.parametrize("name", MODELS)
def test_the_zoo_in_16_bits(tensorsan, name, narrow):
    path = MODELS[name].fetch()
    feeds = read_npz(MODELS[name].inputs("small" if name == "vit-base" else "medium"))
    assert_agrees_with_true_rounding(tensorsan, path, feeds, narrow)


def check_scaled_llama(tensorsan, folder, failure):
    """Its only error, and its runs in float32 and true fp16."""
    from examples.scaled_llama.export import write

    path, feeds = write(folder, failure), read_npz(folder / "batch.npz")
    assert_no_error(tensorsan, path, feeds)
    report = tensorsan.check(path, feeds, "--as", "fp16")
    assert [error["kind"] for error in report.errors] == ["overflow"], report.text
    assert "modeling_llama.py" in report.errors[0]["source"]
    wide, narrow = evaluate(path, feeds, None, Rounding("fp16"))
    assert np.isfinite(wide.outputs["logits"]).all() and wide.outputs["logits"].all()
    return report.errors[0], wide, narrow


def test_a_llama_of_nans_is_traced_to_its_mlp(tensorsan, tmp_path):
    error, wide, narrow = check_scaled_llama(tensorsan, tmp_path, "nan")
    assert np.isnan(narrow.outputs["logits"]).all()
    assert error["node"] == narrow.first_worse_than(wide)
    assert error["module"].endswith("layers.1.mlp.down_proj")
    assert "self.down_proj(" in source_line(error)


def test_a_llama_of_zeros_is_traced_to_its_last_norm(tensorsan, tmp_path):
    error, wide, narrow = check_scaled_llama(tensorsan, tmp_path, "zeros")
    assert not narrow.outputs["logits"].any()
    assert error["node"] in narrow.non_finite.keys() - wide.non_finite.keys()
    assert error["module"].endswith("model.norm")
    assert "hidden_states.pow(2)" in source_line(error)

    # Earlier norms overflow too, but harmlessly: float32 in this one alone brings the logits back.
    mean, add = (hop["node"] for hop in error["path"][:2])
    in_float32 = {error["node"]: np.power, mean: lambda x, _: x.mean(-1, keepdims=True), add: np.add}
    model = onnx.load(tmp_path / "model.onnx")
    feeds = read_npz(tmp_path / "batch.npz")
    repaired = Evaluator(tmp_path).run(model, feeds, Rounding("fp16"), substitutes=in_float32)
    tokens = feeds["attention_mask"] == 1  # A clamped mask changes what the padding attends to.
    assert relative_error(repaired.outputs["logits"][tokens], wide.outputs["logits"][tokens]) < TOLERANCE


def test_pytorch_in_half_fails_at_the_same_layer_of_the_llama():
    from examples.scaled_llama.model import GAINS, Llama, left_padded_batch
    from tools.torch_half import non_finite_modules

    modules, logits = non_finite_modules(Llama(GAINS["nan"]).eval().half(), left_padded_batch())
    assert modules[0].endswith("layers.1.mlp.down_proj")
    assert logits.isnan().all()


def test_flan_t5_overflows_with_its_published_weights(tensorsan, tmp_path):
    from examples.flan_t5.export import write
    from examples.flan_t5.model import PROMPT, Encoder, tokenize
    from tools.torch_half import non_finite_modules

    path, feeds = write(tmp_path), read_npz(tmp_path / "prompt.npz")
    assert_no_error(tensorsan, path, feeds)
    assert_no_error(tensorsan, path, feeds, "--as", "bf16")
    report = tensorsan.check(path, feeds, "--as", "fp16")

    wide, narrow = evaluate(path, feeds, None, Rounding("fp16"))
    assert report.errors[0]["node"] == narrow.first_worse_than(wide), report.text
    assert "pow(2)" in source_line(report.errors[0])

    # PyTorch keeps the norms in float32, so it meets the first fault that is not a square.
    modules, _ = non_finite_modules(Encoder().eval().half(), tokenize([PROMPT]))
    assert next(error["module"] for error in report.errors if error["op"] != "Pow") == modules[0]
