"""Uses published applications as their users do, and knows nothing of tensorsan.

applications.py NAME FOLDER: prints the results as JSON, and whether onnxruntime's library was loaded.
"""

import json
import sys
from pathlib import Path

import numpy as np

SENTENCES = [
    "The night train to Lisbon left twenty minutes late.",
    "Rain again?",
    "Invoice 20417 is due in March.",
]


def rapidocr(folder):
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr_onnxruntime import RapidOCR

    page = Image.new("RGB", (760, 240), "white")
    for row, sentence in enumerate(SENTENCES):
        ImageDraw.Draw(page).text((20, 30 + 65 * row), sentence, "black", ImageFont.load_default(28))
    engine = RapidOCR()
    lines = [line for image in (page, page.rotate(180)) for line in engine(np.array(image))[0]]
    return [text for _, text, _ in lines], [[*np.ravel(box) / 1000, score] for box, _, score in lines]


def magika(folder):
    from magika import Magika

    root = Path(__file__).parents[3]
    names = [
        "README.md",
        "CMakePresets.json",
        "docs/report.png",
        "scripts/setup.sh",
        "src/base/file.cc",
        "tools/lint.py",
    ]
    results = Magika().identify_paths([root / name for name in names])
    return [str(result.output.label) for result in results], [result.score for result in results]


def speak(folder, text):
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / "voice.onnx")
    return list(voice.synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0)))


def piper(folder):
    chunks = speak(folder, " ".join(SENTENCES))
    return [len(chunk.audio_float_array) for chunk in chunks], np.concatenate(
        [c.audio_float_array for c in chunks]
    )


def silero_vad(folder):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    pause = np.zeros(22050, np.float32)
    speech = np.concatenate(
        [part for c in speak(folder, " ".join(SENTENCES)) for part in (pause, c.audio_float_array)]
    )
    model, stamps, chances = load_silero_vad(onnx=True), [], []
    for rate in (16000, 8000):
        places = np.arange(0, len(speech) - 1, 22050 / rate)
        audio = torch.tensor(np.interp(places, np.arange(len(speech)), speech), dtype=torch.float32)
        stamps.append(get_speech_timestamps(audio, model, sampling_rate=rate))
        chances += model.audio_forward(audio, rate).flatten().tolist()
    return stamps, chances


def fastembed(folder):
    from fastembed import TextEmbedding

    model = TextEmbedding(
        "sentence-transformers/all-MiniLM-L6-v2", str(folder), specific_model_path=str(folder)
    )
    # The second call starts workers, which must have the same runtime.
    vectors = [*model.embed(SENTENCES), *model.embed(SENTENCES, batch_size=1, parallel=2)]
    return [len(vector) for vector in vectors], vectors


if __name__ == "__main__":
    exact, numbers = globals()[sys.argv[1]](Path(sys.argv[2]))
    has_library = "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text()
    print(json.dumps({"exact": exact, "numbers": np.ravel(numbers).tolist(), "has_library": has_library}))
