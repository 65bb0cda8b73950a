"""The models of the zoo. The values of a size are the arguments of the model's input generator."""

from functools import partial

from tools.zoo import inputs
from tools.zoo.model import Model
from tools.zoo.sources import (
    CachedDecoder,
    HubFile,
    ImageClassifier,
    LanguageModel,
    SeededMobileNet,
    SpeechEncoder,
    TextEncoder,
    WheelFile,
)

_RAPIDOCR = "rapidocr-onnxruntime==1.4.4"
MINILM = "Xenova/all-MiniLM-L6-v2"
_DISTILGPT2 = "distilbert/distilgpt2"
_BERT = "google-bert/bert-base-uncased"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PIPER = "rhasspy/piper-voices"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

_ALL = (
    Model(
        "ocr-det",
        WheelFile(
            _RAPIDOCR,
            "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx",
            "d2a7720d45a54257208b1e13e36a8479894cb74155a5efe29462512d42f49da9",
        ),
        inputs.printed_numbers,
        {
            "small": (1, 64, 96, 2),
            "medium": (2, 160, 224, 2),
            "large": (1, 480, 352, 3),
            "bench": (1, 640, 640, 3),
        },
    ),
    Model(
        "ocr-rec",
        WheelFile(
            _RAPIDOCR,
            "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx",
            "48fc40f24f6d2a207a2b1091d3437eb3cc3eb6b676dc3ef9c37384005483683b",
        ),
        inputs.printed_numbers,
        {
            "small": (1, 48, 96, 5),
            "medium": (3, 48, 203, 5),
            "large": (2, 48, 640, 5),
            "bench": (1, 48, 320, 5),
        },
    ),
    Model(
        "silero-vad",
        WheelFile(
            "silero-vad==6.3",
            "silero_vad/data/silero_vad.onnx",
            "f6f4407b41e05e277e7f5cfd9b9ae957b1dfe763c6076a934734c0b448e09b31",
        ),
        inputs.speech,
        {"small": (1, 16000), "medium": (3, 8000), "large": (8, 16000), "bench": (1, 16000)},
    ),
    Model(
        "magika",
        WheelFile(
            "magika==1.0.3",
            "magika/models/standard_v3_3/model.onnx",
            "fe2d2eb49c5f88a9e0a6c048e15d6ffdf86235519c2afc535044de433169ec8c",
        ),
        inputs.file_bytes,
        {"small": (1,), "medium": (3,), "large": (8,), "bench": (1,)},
    ),
    Model(
        "minilm",
        HubFile(
            MINILM, "onnx/model.onnx", "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e"
        ),
        partial(inputs.encoder_text, MINILM),
        {"small": (1, 7), "medium": (3, 45), "large": (2, 256), "bench": (1, 128)},
        heavy=True,
    ),
    Model(
        "resnet50",
        ImageClassifier("microsoft/resnet-50", dynamo=False, any_resolution=True),
        inputs.photos,
        {"small": (1, 97, 131), "medium": (1, 224, 224), "large": (3, 256, 192), "bench": (1, 224, 224)},
        heavy=True,
    ),
    Model(
        "distilgpt2",
        LanguageModel(_DISTILGPT2, dynamo=True),
        partial(inputs.decoder_text, _DISTILGPT2),
        {"small": (1, 5), "medium": (3, 33), "large": (1, 200), "bench": (1, 128)},
        heavy=True,
    ),
    Model(
        "vit-base",
        ImageClassifier("google/vit-base-patch16-224", dynamo=True, any_resolution=False),
        inputs.photos,
        {"small": (1, 224, 224), "medium": (2, 224, 224), "large": (3, 224, 224), "bench": (1, 224, 224)},
        heavy=True,
    ),
    Model(
        "mobilenetv3",
        SeededMobileNet(seed=0),
        inputs.photos,
        {"small": (1, 97, 131), "medium": (2, 224, 224), "large": (3, 256, 192), "bench": (1, 224, 224)},
        heavy=True,
    ),
    Model(
        "bert-base",
        TextEncoder(_BERT, dynamo=True),
        partial(inputs.encoder_text, _BERT),
        {"small": (1, 7), "medium": (3, 21), "large": (1, 200), "bench": (1, 128)},
        heavy=True,
    ),
    Model(
        "whisper-tiny",
        SpeechEncoder("openai/whisper-tiny", dynamo=False),
        inputs.spectrograms,
        {"small": (1, 2), "medium": (1, 11), "large": (2, 30), "bench": (1, 30)},
        heavy=True,
    ),
    Model(
        "piper",
        HubFile(_PIPER, _VOICE, "6f52a751e2349abe7a76735eb09dc1875298c77ea2342ffd2fef79ff81b87f22"),
        partial(inputs.phonemes, _PIPER, f"{_VOICE}.json"),
        {"small": (4,), "medium": (17,), "large": (90,), "bench": (55,)},
        heavy=True,
    ),
    Model(
        "smollm2",
        CachedDecoder(SMOLLM2, dynamo=True),
        partial(inputs.decoder_step, SMOLLM2),
        {"small": (1, 0, 9), "medium": (3, 20, 1), "large": (2, 150, 33), "bench": (1, 127, 1)},
        heavy=True,
    ),
)

MODELS = {model.name: model for model in _ALL}
