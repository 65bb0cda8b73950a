"""tensorsan and its peers, each as its own manual advises for x86."""

import logging
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import onnx

from tools.benchmark.engines import call
from tools.paths import program
from tools.precision.data import read_samples

OURS = "tensorsan"


def peer_for(target: str) -> str:
    return "onnxconverter-common" if target == "fp16" else "onnxruntime"


def _peer_fp16(source: Path, target: Path) -> None:
    from onnxconverter_common import float16

    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def _peer_int8(source: Path, target: Path, samples: Path | None) -> None:
    """Per channel, as ours is. Of a transformer it quantises the products and tables only, which is how it is
    most accurate: by default the attention mask sets a scale."""
    from onnx import version_converter
    from onnxruntime import quantization
    from onnxruntime.quantization.shape_inference import quant_pre_process

    model = onnx.load(source)
    has_convolutions = any(node.op_type == "Conv" for node in model.graph.node)
    if next(entry.version for entry in model.opset_import if entry.domain == "") < 13:
        model = version_converter.convert_version(model, 13)
    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder) / "prepared.onnx"
        quant_pre_process(model, prepared, skip_symbolic_shape=True)
        if samples is None:
            quantization.quantize_dynamic(prepared, target, per_channel=True)
            return
        feeds = iter(read_samples(samples))
        quantization.quantize_static(
            prepared,
            target,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            op_types_to_quantize=None if has_convolutions else ["MatMul", "Gemm", "Gather"],
            extra_options={"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul"]},
        )


def _peer_int4(source: Path, target: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=False, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def convert(converter: str, to: str, source: Path, samples: Path, target: Path) -> None:
    if converter == OURS:
        call(program(), "convert", source, "--to", to, "--data", samples, "-o", target)
        return
    partial = target.with_name(f".partial-{target.name}")
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"):
        if to == "fp16":
            _peer_fp16(source, partial)
        elif to == "int4-weights":
            _peer_int4(source, partial)
        else:
            _peer_int8(source, partial, samples if to == "int8" else None)
    partial.replace(target)
