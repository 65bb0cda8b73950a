"""Published applications run unchanged on the drop-in, and the frameworks share a process with us."""

import json
from pathlib import Path

import numpy as np
import pytest
from package_helpers import layer, output_of, saved, script

from tools.zoo.catalog import MODELS

pytestmark = [pytest.mark.package, pytest.mark.heavy]

APPLICATIONS = Path(__file__).with_name("applications.py")

# What shows that each did real work, and how far its numbers may be from those that onnxruntime gives.
EXPECTED = {
    "rapidocr": (lambda texts: len(texts) == 6 and "Lisbon" in texts[0], 1e-3),
    "magika": (lambda labels: labels == ["markdown", "json", "png", "shell", "cpp", "python"], 1e-4),
    "piper": (lambda lengths: len(lengths) == 3 and min(lengths) > 10_000, 2e-3),
    "silero_vad": (lambda stamps: [len(found) for found in stamps] == [3, 3], 1e-3),
    "fastembed": (lambda widths: widths == [384] * 6, 1e-5),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    from huggingface_hub import hf_hub_download

    folder, voice, encoder = tmp_path_factory.mktemp("files"), MODELS["piper"], MODELS["minilm"]
    (folder / "voice.onnx").symlink_to(voice.fetch())
    (folder / "voice.onnx.json").symlink_to(
        hf_hub_download(voice.source.repository, f"{voice.source.member}.json")
    )
    (folder / "model.onnx").symlink_to(encoder.fetch())
    (folder / "tokenizer.json").symlink_to(hf_hub_download(encoder.source.repository, "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": 256, "pad_token": "[PAD]"}))
    return folder


@pytest.mark.parametrize("name", EXPECTED)
def test_an_application_gives_the_same_results_plainly_and_under_checks(files, name):
    def results(*launcher, **environment):
        return json.loads(output_of(*launcher, APPLICATIONS, name, files, HF_HUB_OFFLINE="1", **environment))

    is_sound, tolerance = EXPECTED[name]
    theirs = results()
    assert theirs["has_library"] and is_sound(theirs["exact"]), theirs["exact"]
    for check in ("0", "1"):
        ours = results("-m", "tensorsan.onnxruntime", TENSORSAN_CHECK=check)
        assert not ours["has_library"]
        assert ours["exact"] == theirs["exact"]
        np.testing.assert_allclose(ours["numbers"], theirs["numbers"], rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    "imports",
    ["tensorsan, torch, tensorflow, onnx, onnxruntime", "torch, tensorflow, onnx, onnxruntime, tensorsan"],
)
def test_the_frameworks_share_a_process_with_us(tmp_path, imports):
    text = f"""
        import {imports}
        import numpy as np
        proto = onnx.load("model.onnx")
        w, x = onnx.numpy_helper.to_array(proto.graph.initializer[0]).copy(), np.ones((3, 64), np.float32)
        torch.set_flush_denormal(True)
        results = [
            onnxruntime.InferenceSession("model.onnx").run(None, {{"x": x}})[0],
            torch.relu(torch.from_numpy(x) @ torch.from_numpy(w)).numpy(),
            tensorflow.nn.relu(tensorflow.matmul(x, w)).numpy(),
        ]
        for value, expected in zip([x, torch.from_numpy(x), tensorflow.constant(x)], results):
            np.testing.assert_array_equal(tensorsan.run(proto, value)["y"], expected)
        assert tensorsan.check(proto, x).ok and not tensorsan.check(proto, x * np.nan).ok
    """
    saved(tmp_path, layer())
    output_of(script(tmp_path, text), cwd=tmp_path)
