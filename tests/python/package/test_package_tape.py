"""The gradient tape, against gradients that are worked out in NumPy, and against PyTorch's."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_builders import model, node, port, values
from package_helpers import square, unary

import tensorsan as ts
from examples.fine_tune import train as example

pytestmark = pytest.mark.package


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.fixture
def product():
    return ts.load(model([node("Mul", ["a", "b"], ["y"])], [port("a", ["n"]), port("b", ["n"])]))


def test_goes_back_through_chained_models_and_adds_what_meets(product):
    x, w, cotangent = values(5), values(5, seed=1), values(5, seed=2)
    tape = ts.Tape(x, w)
    h = tape.run(ts.load(unary("Tanh")), x)["y"]
    y = tape.run(product, (tape.run(product, (h, w))["y"], x))["y"]
    dx, dw, dh = tape.gradients(y, [x, w, h], cotangent)
    close(dx, cotangent * w * (np.tanh(x) + x / np.cosh(x) ** 2))
    close(dw, cotangent * np.tanh(x) * x)
    close(dh, cotangent * w * x)
    close(tape.gradients([y, h], w, [None, cotangent])[0], np.tanh(x) * x)
    close(tape.gradients([h, h], x, [None, cotangent])[0], (1 + cotangent) / np.cosh(x) ** 2)


def test_one_array_may_feed_two_inputs_and_sizes_may_change(product):
    for size in (3, 1, 0, 17):
        x = values(size)
        tape = ts.Tape(x)
        close(tape.gradients(tape.run(product, (x, x))["y"], x)[0], 2 * x)


def test_an_output_may_be_the_source_of_another_of_its_run(product):
    nodes = [node("Sin", ["x"], ["h"]), node("Exp", ["h"], ["y"]), node("Cos", ["x"], ["c"])]
    x = values(3)
    tape = ts.Tape(x)
    h, y, c = tape.run(ts.load(model(nodes, [port("x", [3])], ["h", "y", "c"])), x).values()
    z = tape.run(product, (h, y))["y"]
    close(tape.gradients(y, h)[0], y)
    close(tape.gradients(z, h)[0], y + h * y)
    close(tape.gradients(z, [h, x]), [y + h * y, (y + h * y) * c])
    with pytest.raises(ts.Error, match="no recorded run leads"):
        tape.gradients(c, h)


def test_only_the_outputs_that_are_asked_for_count():
    nodes = [node("Sin", ["x"], ["s"]), node("Sqrt", ["x"], ["r"]), node("ArgMax", ["x"], ["i"])]
    session = ts.load(model(nodes, [port("x", [3])], ["s", "r", "i"]))
    x = np.float32([0, -1, 2])
    tape = ts.Tape(x)
    outputs = tape.run(session, x)
    close(tape.gradients(outputs["s"], x)[0], np.cos(x))
    with pytest.raises(ts.InvalidError, match="target 0 is neither watched nor a float output"):
        tape.gradients(outputs["i"], x)


def test_keeps_the_inputs_as_they_were_and_the_type_of_the_source():
    x = values(4).astype(np.float64)
    expected = 2 * x
    tape = ts.Tape(x)
    y = tape.run(ts.load(square()), x)["y"]
    x[:] = 100
    gc.collect()
    np.testing.assert_array_equal(tape.gradients(y, x)[0], expected, strict=True)
    with pytest.raises(ValueError, match="read-only"):
        y *= 2


def test_going_back_meets_the_random_numbers_of_its_run():
    nodes = [node("RandomUniformLike", ["x"], ["noise"]), node("Mul", ["x", "noise"], ["y"])]
    session = ts.load(model(nodes, [port("x", [8])]))
    x = np.ones(8, np.float32)
    tape = ts.Tape(x)
    runs = [tape.run(session, x)["y"] for _ in range(3)]
    assert not np.array_equal(runs[0], runs[1])
    for y in runs:
        close(tape.gradients(y, x)[0], y)


def test_threads_share_a_tape():
    session, tape = ts.load(square()), ts.Tape()

    def work(seed):
        x = values(64, seed=seed)
        tape.watch(x)
        close(tape.gradients(tape.run(session, x)["y"], x)[0], 2 * x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(40)))


def test_refuses_what_it_cannot_answer():
    session, x, late, other = ts.load(square()), values(3), values(3), values(3)
    tape = ts.Tape(x, other)
    y = tape.run(session, x)["y"]
    broken = tape.run(session, y + other)["y"]
    unseen = tape.run(session, late)["y"]
    tape.watch(late)
    for arguments, words in [
        ((broken, x), "target 0 is neither watched"),
        ((unseen, late), "target 0 is neither watched"),
        ((y, [x, x.copy()]), "source 1 is neither watched"),
        ((y, other), "no recorded run leads from source 0"),
        ((y, x, values(4)), r"cotangent 0 is float32\[4\]"),
        ((y, x, [None, None]), "the number of targets is 1"),
    ]:
        with pytest.raises(ts.InvalidError, match=words):
            tape.gradients(*arguments)
    with pytest.raises(ts.InvalidError, match="int64 has no gradient"):
        tape.watch(np.arange(3))
    with pytest.raises(TypeError, match="watches arrays"):
        tape.watch([1.0])


def test_the_example_follows_numpy():
    w1, b1, w2, b2 = (weight.astype(np.float64) for weight in example.initial_head().values())
    expected = []
    for images, labels in example.batches(60):
        patches = np.lib.stride_tricks.sliding_window_view(images[:, 0], (5, 5), (1, 2))
        features = np.tensordot(patches, example.filters()[:, 0], ((3, 4), (1, 2))).clip(0).mean((1, 2))
        hidden = np.tanh(features @ w1 + b1)
        odds = np.exp(hidden @ w2 + b2)
        chances, truth = odds / odds.sum(1, keepdims=True), np.eye(example.CLASSES)[labels[:, 0]]
        expected.append(-np.log((chances * truth).sum(1)).mean())
        d_logits = (chances - truth) / len(labels)
        d_sums = d_logits @ w2.T * (1 - hidden**2)
        w1, b1 = w1 - example.RATE * features.T @ d_sums, b1 - example.RATE * d_sums.sum(0)
        w2, b2 = w2 - example.RATE * hidden.T @ d_logits, b2 - example.RATE * d_logits.sum(0)
    np.testing.assert_allclose(list(example.train(60)), expected, rtol=1e-4)
    assert expected[-1] < expected[0] / 5


@pytest.mark.heavy
def test_the_example_follows_pytorch():
    import torch
    from torch.nn import functional

    w1, b1, w2, b2 = weights = [torch.tensor(w, requires_grad=True) for w in example.initial_head().values()]
    optimizer = torch.optim.SGD(weights, lr=example.RATE)
    expected = []
    for images, labels in example.batches(100):
        features = (
            functional.conv2d(torch.tensor(images), torch.tensor(example.filters())).relu().mean((2, 3))
        )
        loss = functional.cross_entropy((features @ w1 + b1).tanh() @ w2 + b2, torch.tensor(labels[:, 0]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    np.testing.assert_allclose(list(example.train(100)), expected, rtol=1e-4)


def test_check_goes_backward():
    x = np.float32([4, 0])
    assert ts.check(unary("Sqrt"), x).ok
    (error,) = ts.check(unary("Sqrt"), x, backward=True).findings
    assert (error.node, error.in_gradient, error.index) == ("sqrt", True, (1,))
    report = ts.check(unary("Sqrt"), x + 1, backward=True, precision="fp16")
    least, most = report.loss_scales
    assert least < 1 < most
    assert "loss scales" in str(report)
    assert "Loss scales" in report.to_html()


@pytest.mark.heavy
def test_a_fault_in_a_modules_gradient_has_its_line():
    import torch

    class Distance(torch.nn.Module):
        def forward(self, x):
            return (x * x).sum(-1).sqrt()

    x = torch.tensor([[3.0, 4], [0, 0]], requires_grad=True)
    Distance()(x).sum().backward()
    assert x.grad.isnan().any()
    (error,) = ts.check(Distance(), x.detach(), backward=True).errors
    assert error.op == "Sqrt"
    assert error.source.endswith(f"test_package_tape.py:{Distance.forward.__code__.co_firstlineno + 1}")
