"""Seeded inputs that resemble what each model meets in use, preprocessed as its publisher does."""

import json
from pathlib import Path

import numpy as np
from numpy.random import Generator

from tools.outputs import Array, Tensors

_SENTENCES = (
    "The night train to Lisbon left twenty minutes late.",
    "She measured the flour twice, and the bread still did not rise.",
    "Our tests passed on Monday, but the exported model returned nothing useful.",
    "Heavy rain is expected along the coast until Thursday evening.",
    "Could you send me the invoice for March before the office closes?",
    "A heron stood in the shallow water and waited for fish.",
    "Prices fell by 3.5 percent after the harvest came in.",
)

# Three of them in the phonetic alphabet that Piper's voices read.
_PRONOUNCED = (
    "ðə nˈaɪt tɹˈeɪn tə lˈɪzbən lˈɛft twˈɛnti mˈɪnɪts lˈeɪt.",  # noqa: RUF001
    "ʃiː mˈɛʒɚd ðə flˈaʊɚ twˈaɪs, ænd ðə bɹˈɛd stˈɪl dɪd nɑːt ɹˈaɪz.",  # noqa: RUF001
    "ɐ hˈɛɹən stˈʊd ɪn ðə ʃˈæloʊ wˈɔːɾɚ ænd wˈeɪɾɪd fɔːɹ fˈɪʃ.",  # noqa: RUF001
)

# The digits 0 to 9, five pixels wide and seven high, a row to each pair of hexadecimal digits.
_DIGITS = (
    "0e11111111110e",
    "040c040404040e",
    "0e11010204081f",
    "1e01010e01011e",
    "02060a121f0202",
    "1f101e0101110e",
    "0608101e11110e",
    "1f010204080808",
    "0e11110e11110e",
    "0e11110f01020c",
)


def _prose(rng: Generator, sentences: int) -> str:
    return " ".join(rng.choice(_SENTENCES, sentences))


def _tokens(rng: Generator, repository: str, batch: int, length: int, *, pad_left: bool) -> Tensors:
    """The first row is full, and each later one has more padding."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_padding(length=length, direction="left" if pad_left else "right")
    rows = []
    for row in range(batch):
        tokenizer.enable_truncation(length - row * length // batch)
        rows.append(tokenizer.encode(_prose(rng, length)))
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
    }


def encoder_text(repository: str, rng: Generator, batch: int, length: int) -> Tensors:
    feeds = _tokens(rng, repository, batch, length, pad_left=False)
    return feeds | {"token_type_ids": np.zeros((batch, length), np.int64)}


def decoder_text(repository: str, rng: Generator, batch: int, length: int) -> Tensors:
    return _tokens(rng, repository, batch, length, pad_left=True)


def decoder_step(repository: str, rng: Generator, batch: int, past: int, new: int) -> Tensors:
    """`new` tokens, and the keys and values that the model itself makes of the `past` ones before them."""
    from tools.zoo.pretrained import past_of

    text = decoder_text(repository, rng, batch, past + new)
    text["position_ids"] = np.maximum(text["attention_mask"].cumsum(axis=1) - 1, 0)
    step = {name: x if name == "attention_mask" else x[:, past:].copy() for name, x in text.items()}
    return step | past_of(repository, {name: x[:, :past] for name, x in text.items()})


def phonemes(repository: str, config: str, rng: Generator, count: int) -> Tensors:
    """A blank follows each phoneme. Both noise scales are zero, so that the speech is repeatable."""
    from huggingface_hub import hf_hub_download

    table = json.loads(Path(hf_hub_download(repository, config)).read_bytes())["phoneme_id_map"]
    text = " ".join(rng.choice(_PRONOUNCED, count))[:count]
    ids = [table[symbol][0] for symbol in "_".join(f"^{text}$")]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def padded(feeds: Tensors, side: str) -> Tensors:
    """The same batch of tokens, with each row's padding on the "left" or the "right"."""
    mask = feeds["attention_mask"]
    order = np.argsort(mask if side == "left" else -mask, axis=1, kind="stable")
    return {name: np.take_along_axis(x, order, axis=1) for name, x in feeds.items()}


def photos(rng: Generator, batch: int, height: int, width: int) -> Tensors:
    """Noise with the 1/f spectrum and the correlated colours of photographs, normalised."""
    noise = rng.normal(size=(batch, 1, height, width)) + 0.4 * rng.normal(size=(batch, 3, height, width))
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    pixels = np.fft.irfft2(np.fft.rfft2(noise) / np.maximum(frequency, 0.01), (height, width))
    return {"pixel_values": np.clip(pixels / pixels.std(), -2, 2).astype(np.float32)}


def _number(rng: Generator, scale: int, width: int) -> Array:
    """The ink of as many random digits as fit into `width` pixels."""
    digits = rng.choice(_DIGITS, width // (6 * scale))
    glyphs = [
        np.unpackbits(np.frombuffer(bytes.fromhex(d), np.uint8)[:, None], axis=1)[:, 2:] for d in digits
    ]
    return np.kron(np.hstack(glyphs), np.ones((scale, scale)))


def printed_numbers(rng: Generator, batch: int, height: int, width: int, scale: int) -> Tensors:
    """Lines of dark digits on paper, slightly blurred, in [-1, 1]."""
    ink = np.zeros((batch, 1, height, width))
    for page in ink:
        for top in range(scale, height - 7 * scale, 16 * scale):
            line = _number(rng, scale, int(width * rng.uniform(0.6, 0.9)))
            page[0, top : top + line.shape[0], scale : scale + line.shape[1]] = line
    for axis in (2, 3):
        ink = (np.roll(ink, 1, axis) + ink + np.roll(ink, -1, axis)) / 3
    pixels = 0.85 - 1.6 * ink + rng.normal(0, 0.02, (batch, 3, height, width))
    return {"x": np.clip(pixels, -1, 1).astype(np.float32)}


def speech(rng: Generator, batch: int, rate: int) -> Tensors:
    """36 ms of a vowel (a window and its context). The first stream starts; the others carry state."""
    time = np.arange(rate * 36 // 1000) / rate
    harmonics = rng.uniform(100, 180, (batch, 1, 1)) * np.arange(1, 21)[:, None]
    gains = sum(1 / (1 + ((harmonics - formant) / 90) ** 2) for formant in (700, 1200, 2600))
    wave = (gains * np.sin(2 * np.pi * harmonics * time)).sum(axis=1)
    audio = 0.08 * wave + rng.normal(0, 0.003, wave.shape)
    state = np.tanh(rng.normal(0, 0.3, (2, batch, 128)))
    state[:, 0] = 0
    return {
        "input": audio.astype(np.float32),
        "state": state.astype(np.float32),
        "sr": np.array(rate, np.int64),
    }


def spectrograms(rng: Generator, batch: int, seconds: int) -> Tensors:
    """Whisper's log-mel features of a string of vowels, padded with silence to 30 s."""
    from transformers import WhisperFeatureExtractor

    rate, per_second = 16000, 5
    time = np.arange(rate // per_second) / rate
    count = batch * seconds * per_second
    harmonics = rng.uniform(100, 180, (count, 1, 1)) * np.arange(1, 21)[:, None]
    formants = rng.uniform((300, 900, 2300), (800, 2200, 3000), (count, 1, 3))
    gains = (1 / (1 + ((harmonics - formants) / 90) ** 2)).sum(axis=2, keepdims=True)
    vowels = (gains * np.sin(2 * np.pi * harmonics * time)).sum(axis=1) * np.hanning(time.size)
    audio = (0.08 * vowels + rng.normal(0, 0.003, vowels.shape)).reshape(batch, -1)
    features = WhisperFeatureExtractor()(list(audio), sampling_rate=rate, return_tensors="np")
    return {"input_features": np.ascontiguousarray(features["input_features"], np.float32)}


def file_bytes(rng: Generator, batch: int) -> Tensors:
    """The first and last 1024 bytes of JSON, prose, CSV and binary files; 256 pads a short one."""
    rows = np.full((batch, 2048), 256, np.int32)
    for index, row in enumerate(rows):
        numbers = rng.integers(0, 1000, (rng.integers(20, 200), 4)).tolist()
        content = (
            json.dumps([{"id": n[0], "box": n[1:]} for n in numbers]).encode(),
            _prose(rng, 8).encode(),
            "\n".join(",".join(map(str, n)) for n in numbers).encode(),
            rng.bytes(3000),
        )[index % 4]
        kept = min(len(content), 1024)
        row[:kept] = list(content[:kept])
        row[-kept:] = list(content[-kept:])
    return {"bytes": rows}
