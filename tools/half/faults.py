"""Small models that are sound in float32, and that fail on their sample if every tensor is fp16."""

from collections.abc import Callable

import numpy as np
from onnx import ModelProto, TensorProto

from tools.half.sketch import Sketch, port

LOWEST = float(np.finfo(np.float32).min)
LAST_AXIS = np.array([-1])

Build = Callable[[Sketch], ModelProto]
FAULTS: dict[str, Build] = {}


def _fault(build: Build) -> Build:
    FAULTS[build.__name__] = build
    return build


def with_outlier(s: Sketch, size: float = 600) -> str:
    sample = s.normal(4, 32)
    sample[2, 7] = size
    return s.input("x", sample)


def rms_norm(s: Sketch, x: str) -> str:
    mean = s.op("ReduceMean", "mean", s.op("Pow", "square", x, 2), LAST_AXIS)
    return s.op("Div", "unit", x, s.op("Sqrt", "root", s.op("Add", "guarded", mean, 1e-6)))


def attention(s: Sketch, *masks: str) -> ModelProto:
    x = s.input("x", s.normal(6, 32))
    scores = s.op("MatMul", "scores", s.dense("query", x), s.op("Transpose", "turned", s.dense("key", x)))
    scores = s.op("Mul", "scaled", scores, 0.2)
    for mask in masks:
        scores = s.op("Add", f"with_{mask}", scores, mask)
    return s.model(s.op("MatMul", "y", s.op("Softmax", "shares", scores), s.dense("value", x)))


@_fault
def square_in_rms_norm(s: Sketch) -> ModelProto:
    return s.model(s.dense("y", rms_norm(s, s.dense("hidden", with_outlier(s, 2000)))))


@_fault
def square_between_casts(s: Sketch) -> ModelProto:
    """As PyTorch exports a norm that asks for float32."""
    x = s.op("Cast", "up", s.dense("hidden", with_outlier(s, 2000)), to=TensorProto.FLOAT)
    return s.model(s.dense("y", s.op("Cast", "down", rms_norm(s, x), to=TensorProto.FLOAT)))


@_fault
def square_in_a_branch(s: Sketch) -> ModelProto:
    hidden = s.dense("hidden", with_outlier(s, 2000))
    taken, other = Sketch(1), Sketch(2)
    branches = {
        "then_branch": taken.graph([], [taken.dense("mixed", rms_norm(taken, hidden))]),
        "else_branch": other.graph([], [other.dense("plain", hidden)]),
    }
    return s.model(s.dense("y", s.op("If", "chosen", s.input("normalize", np.array(True)), **branches)))


@_fault
def growth_in_a_loop(s: Sketch) -> ModelProto:
    body = Sketch(1)
    results = [body.op("Identity", "again", "going"), body.op("Mul", "grown", "state", 30)]
    ports = [port("trip", np.int64, []), port("going", bool, []), port("state", np.float32, ["rows", 32])]
    hidden = s.dense("hidden", s.input("x", s.normal(4, 32)))
    large = s.op("Loop", "large", np.array(4), np.array(True), hidden, body=body.graph(ports, results))
    small = s.op("Mul", "small", s.op("Reshape", "rows", large, np.array([-1, 32])), 1e-5)
    return s.model(s.dense("y", small))


@_fault
def epsilon_of_a_zero_row(s: Sketch) -> ModelProto:
    sample = s.normal(4, 32)
    sample[1] = 0
    hidden = s.dense("hidden", s.input("x", sample))
    length = s.op("Clip", "floored", s.op("ReduceL2", "length", hidden, LAST_AXIS), 1e-12)
    return s.model(s.dense("y", s.op("Div", "unit", hidden, length)))


@_fault
def tiny_squares(s: Sketch) -> ModelProto:
    x = s.input("x", s.normal(4, 32, scale=1e-4))
    total = s.op("ReduceSum", "total", s.op("Mul", "square", x, x), LAST_AXIS)
    return s.model(s.dense("y", s.op("Div", "unit", x, s.op("Sqrt", "root", total))))


@_fault
def softmax_by_hand(s: Sketch) -> ModelProto:
    powers = s.op(
        "Exp", "powers", s.op("Add", "logits", s.dense("hidden", s.input("x", s.normal(4, 32))), 12)
    )
    return s.model(s.dense("y", s.op("Div", "shares", powers, s.op("ReduceSum", "total", powers, LAST_AXIS))))


@_fault
def large_residual_stream(s: Sketch) -> ModelProto:
    hidden = s.dense("up", s.input("x", s.normal(4, 32)), gain=300)
    stream = s.op("Add", "stream", s.dense("down", s.op("Relu", "active", hidden), gain=1000), "x")
    return s.model(s.dense("y", s.op("LayerNormalization", "norm", stream, np.ones(32, np.float32))))


@_fault
def weight_beyond_the_range(s: Sketch) -> ModelProto:
    large = s.dense("large", s.input("x", s.normal(4, 32, scale=1e-3)), gain=1e6)
    return s.model(s.dense("y", large))


@_fault
def variance_that_cancels(s: Sketch) -> ModelProto:
    x = s.input("x", 50 + s.normal(16, 32, scale=0.4))
    mean = s.op("ReduceMean", "mean", x, LAST_AXIS)
    mean_square = s.op("ReduceMean", "mean_square", s.op("Mul", "square", x, x), LAST_AXIS)
    variance = s.op("Sub", "variance", mean_square, s.op("Mul", "square_mean", mean, mean))
    return s.model(s.op("Sqrt", "y", variance))


@_fault
def mask_as_a_product(s: Sketch) -> ModelProto:
    """A plain cast makes the constant infinite, and then its product with zero NaN."""
    is_token = s.op("Cast", "is_token", s.input("mask", np.array([1, 1, 1, 1, 0, 0])), to=TensorProto.FLOAT)
    return attention(s, s.op("Mul", "padding", s.op("Sub", "is_padding", 1, is_token), LOWEST))
