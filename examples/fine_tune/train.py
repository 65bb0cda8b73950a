"""Fine-tunes a classifier's head on a frozen backbone, with the gradient tape. It needs onnx.

python -m examples.fine_tune.train
"""

from collections.abc import Iterator

import numpy as np
import onnx
from numpy.typing import NDArray

import tensorsan

Floats = NDArray[np.float32]
SIDE, FEATURES, HIDDEN, CLASSES = 12, 16, 32, 4
RATE = 0.5

# What is trained comes in as inputs, so that each step can give new values.
HEAD = f"""<ir_version: 10, opset_import: ["" : 18]>
head (float[n, {FEATURES}] features, float[{FEATURES}, {HIDDEN}] w1, float[{HIDDEN}] b1,
      float[{HIDDEN}, {CLASSES}] w2, float[{CLASSES}] b2) => (float[n, {CLASSES}] logits) {{
    sums = Gemm(features, w1, b1)
    hidden = Tanh(sums)
    logits = Gemm(hidden, w2, b2)
}}"""

CROSS_ENTROPY = f"""<ir_version: 10, opset_import: ["" : 18]>
cross_entropy (float[n, {CLASSES}] logits, int64[n, 1] labels) => (float loss) {{
    logs = LogSoftmax(logits)
    chosen = GatherElements<axis = 1>(logs, labels)
    mean = ReduceMean<keepdims = 0>(chosen)
    loss = Neg(mean)
}}"""

BACKBONE = f"""<ir_version: 10, opset_import: ["" : 18]>
backbone (float[n, 1, {SIDE}, {SIDE}] images) => (float[n, {FEATURES}] features) {{
    maps = Conv(images, filters)
    active = Relu(maps)
    pooled = GlobalAveragePool(active)
    features = Flatten(pooled)
}}"""


def filters() -> Floats:
    """Seeded ones stand in for those of a pretrained model."""
    return np.random.default_rng(0).normal(0, 0.3, (FEATURES, 1, 5, 5)).astype(np.float32)


def initial_head() -> dict[str, Floats]:
    random = np.random.default_rng(1)
    shapes = {"w1": (FEATURES, HIDDEN), "b1": (HIDDEN,), "w2": (HIDDEN, CLASSES), "b2": (CLASSES,)}
    return {name: random.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}


def batches(steps: int, size: int = 32) -> Iterator[tuple[Floats, NDArray[np.int64]]]:
    """Noisy stripes, whose class is their direction."""
    random = np.random.default_rng(2)
    rows, columns = np.mgrid[:SIDE, :SIDE]
    for _ in range(steps):
        labels = random.integers(CLASSES, size=(size, 1))
        angles = labels[..., None, None] * np.pi / CLASSES
        phases = rows * np.cos(angles) + columns * np.sin(angles) + random.uniform(0, 7, angles.shape)
        yield (np.sin(phases) + random.normal(0, 0.5, phases.shape)).astype(np.float32), labels


def train(steps: int) -> Iterator[float]:
    """Yields the loss of each step."""
    pretrained = onnx.parser.parse_model(BACKBONE)
    pretrained.graph.initializer.append(onnx.numpy_helper.from_array(filters(), "filters"))
    backbone = tensorsan.load(pretrained)
    head = tensorsan.load(onnx.parser.parse_model(HEAD))
    cross_entropy = tensorsan.load(onnx.parser.parse_model(CROSS_ENTROPY))

    weights = initial_head()
    trained = list(weights.values())
    for images, labels in batches(steps):
        features = backbone.run(images)["features"]
        tape = tensorsan.Tape(*trained)
        logits = tape.run(head, {"features": features, **weights})["logits"]
        loss = tape.run(cross_entropy, (logits, labels))["loss"]
        for weight, gradient in zip(trained, tape.gradients(loss, trained), strict=True):
            weight -= RATE * gradient
        yield float(loss)


if __name__ == "__main__":
    for step, value in enumerate(train(101)):
        if step % 20 == 0:
            print(f"step {step:3}: loss {value:.4f}")
