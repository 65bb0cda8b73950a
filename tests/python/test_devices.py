"""--devices and inspect --placement. tests/devices has the placer's and the runtime's own tests."""

import json
import os

import numpy as np
import onnxruntime
import pytest
from onnx_builders import assert_same, model, node, port, values, weight

from tools.zoo.catalog import MODELS

CORES = sorted(os.sched_getaffinity(0))
TWO = f"{CORES[0]},{CORES[-1]}"
TWO_SMALL = f"{CORES[0]}:24K,{CORES[-1]}:24K"


def layers(first="first"):
    """Two weights of 16 KiB each."""
    nodes = [
        node("MatMul", ["x", "u"], ["hidden"], name=first),
        node("MatMul", ["hidden", "v"], ["mixed"], name="second"),
        node("Div", ["mixed", "d"], ["y"], name="divide"),
    ]
    weights = [weight("u", values(64, 64, seed=1)), weight("v", values(64, 64, seed=2))]
    return model(nodes, [port("x", ["n", 64]), port("d", ["n", 1])], [port("y", ["n", 64])], weights)


def feeds():
    return {"x": values(5, 64), "d": np.full((5, 1), 2, np.float32)}


@pytest.mark.parametrize("flags", [["numa"], [TWO], [TWO_SMALL], [TWO_SMALL, "--self-check"]])
def test_results_and_findings_are_those_without_devices(tensorsan, flags):
    inputs = feeds()
    (expected,) = onnxruntime.InferenceSession(layers().SerializeToString()).run(None, inputs)
    assert_same(tensorsan.run(layers(), inputs, "--devices", *flags)["y"], expected)
    inputs["d"][4] = 0
    report = tensorsan.check(layers(), inputs, "--devices", *flags)
    assert (report.status, report.errors[0]["node"], report.errors[0]["index"]) == (1, "divide", [4, 0])
    assert report.findings == tensorsan.check(layers(), inputs).findings


def test_inspect_explains_the_placement(tensorsan):
    path = tensorsan.save(layers(first="fir\x1bst"))
    assert (
        "2 replicas share the rows of 'x', 'd'"
        in tensorsan.raw("inspect", path, "--placement", "--devices", TWO).stdout
    )
    text = tensorsan.raw("inspect", path, "--placement", "--devices", TWO_SMALL).stdout
    assert "the whole model fits on 0 of 2 devices" in text
    assert "0 on device 0: 1 node, 'fir\\x1bst'" in text
    assert "1 on device 1: 1 node, " in text
    assert "device 0 dropped: " in text
    assert "hidden  float32[n, 64]  device 0 -> device 1" in text
    assert "fits on" in tensorsan.raw("inspect", path, "--placement").stdout
    lowered = tensorsan.raw("inspect", path, "--lowered", "--devices", TWO_SMALL).stdout
    assert (lowered.count("= Launch("), lowered.count("= Transfer(%hidden) {device = 1}")) == (2, 1)


def test_bench_profiles_each_device_and_the_copy(tensorsan, tmp_path):
    flags = ["--devices", TWO_SMALL, "--runs", 1, "--trace", tmp_path / "trace.json", "--json", "-"]
    assert json.loads(tensorsan.raw("bench", tensorsan.save(layers()), *flags).stdout)["threads"] == 2
    trace = (tmp_path / "trace.json").read_text()
    assert {event["tid"] for event in json.loads(trace)["traceEvents"] if event["ph"] == "X"} == {0, 1}
    assert "transfer" in trace


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "--devices", f"{CORES[0]}:8K"], "node 'first' (MatMul) needs 16"),
        (["run", "--devices", TWO_SMALL, "--dim", "n=1000"], "for these inputs"),
        (["run", "--devices", "60000"], "may not use core 60000"),
        (["run", "--devices", ""], "the list is empty"),
        (["run", "--devices", TWO, "--reference"], "does not run on devices"),
        (["inspect", "--devices", TWO], "add --placement"),
    ],
)
def test_refusals(tensorsan, arguments, words):
    result = tensorsan.raw(arguments[0], tensorsan.save(layers()), *arguments[1:])
    assert result.returncode == 2
    assert words in result.stderr
    assert "help: " in result.stderr


@pytest.mark.zoo
@pytest.mark.parametrize(
    "zoo",
    [pytest.param(m, id=name, marks=[pytest.mark.heavy] if m.heavy else []) for name, m in MODELS.items()],
)
def test_a_zoo_model_gives_the_plain_results_on_two_devices(tensorsan, zoo):
    path, inputs = zoo.fetch(), zoo.inputs("medium")
    placed = tensorsan.run(path, inputs, "--devices", TWO)
    for name, expected in tensorsan.run(path, inputs, "--threads", 1).items():
        np.testing.assert_allclose(placed[name], expected, 0, 1e-4 * np.abs(expected).max(), strict=True)
