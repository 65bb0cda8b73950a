"""`tensorsan bench`, and the tool that compares it with the peers. No test depends on a speed."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tools.benchmark.engines import ENGINES, Job, Peer, Timing
from tools.benchmark.figures import Figures
from tools.benchmark.lengths import Lengths, measure_lengths, shortened
from tools.benchmark.matmul import Product
from tools.benchmark.measure import Result, measure
from tools.benchmark.nodes import Nodes, count_nodes
from tools.benchmark.table import render
from tools.benchmark.targets import verdicts
from tools.paths import ROOT


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}')


ROOT_OF_SQUARE = parse("""
g (float[n, n] x) => (float[n, n] y) {
    [square] product = MatMul(x, x)
    y = Softmax(product)
}""")
LOOKUP = parse("""
g (int64[1, n] input_ids) => (float[1, n] y) <float[3] table = {1, 2, 3}> { y = Gather(table, input_ids) }""")


def bench(tensorsan, model, *flags):
    result = tensorsan.raw("bench", tensorsan.save(model), "--runs", 2, "--json", "-", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result.stderr


def test_the_first_result_and_the_peak_memory(tensorsan):
    relu = parse("g (float[n] x) => (float[n] y) { y = Relu(x) }")
    small, large = (bench(tensorsan, relu, "--dim", f"n={n}")[0] for n in (1, 2**22))
    assert small["first_result_ms"] == pytest.approx(small["load_ms"] + small["first_run_ms"])
    assert 2**24 < large["peak_memory_bytes"] - small["peak_memory_bytes"] < 2**28


def test_the_profile_and_the_trace_tell_of_the_same_run(tensorsan, tmp_path):
    path = tmp_path / "trace.json"
    figures, text = bench(
        tensorsan, ROOT_OF_SQUARE, "--dim=n=64", "--threads=1", "--profile", "--trace", path
    )
    product, softmax = (event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X")
    assert (product["args"]["nodes"], softmax["args"]["nodes"]) == (["square"], ["y"])
    assert 0 <= product["ts"] < product["ts"] + product["dur"] <= softmax["ts"] + 1e-3
    gflops, share = product["args"]["gflops"], product["args"]["share_of_peak"]
    assert gflops == pytest.approx(2 * 64**3 / product["dur"] / 1e3)
    assert share == pytest.approx(gflops / figures["peak_gflops"])
    assert re.search(rf" {gflops:.1f} +{share:.0%} .* square\n", text)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--trace MODEL", "this command reads it"),
        ("--trace absent/trace.json", "no such folder"),
        ("--trace - --json -", "only one report"),
        ("--data absent", "absent"),
        ("--data . -i x.npy", "excludes"),
    ],
)
def test_bad_usage_is_refused(tensorsan, tmp_path, words, cause):
    path = tensorsan.save(LOOKUP)
    result = tensorsan.raw("bench", path, *words.replace("MODEL", path.name).split(), cwd=tmp_path)
    assert result.returncode == 2
    assert cause in result.stderr


def test_samples_are_timed_in_turn(tensorsan, tmp_path):
    folder = tmp_path / "samples"
    folder.mkdir()
    for length in (10, 9, 1):
        np.save(folder / f"{length}.npy", np.ones((1, length), np.int64))
    figures, text = bench(tensorsan, LOOKUP, "--data", folder)
    assert [sample["path"] for sample in figures["samples"]] == [f"{folder}/{n}.npy" for n in (1, 9, 10)]
    assert [len(sample["times_ms"]) for sample in figures["samples"]] == [2, 2, 2]
    assert "2 runs on each of 3 samples" in text

    np.save(folder / "9.npy", np.int64([[3]]))
    result = tensorsan.raw("bench", tensorsan.save(LOOKUP), "--data", folder)
    assert result.returncode == 1
    assert "9.npy" in result.stderr


@pytest.fixture
def job(tensorsan, tmp_path):
    np.savez(tmp_path / "text.npz", input_ids=np.arange(128)[None] % 3)
    return Job("toy", tensorsan.save(LOOKUP), tmp_path / "text.npz", 1)


class WrongPeer(Peer):
    def time_with_outputs(self, job, runs):
        return Timing(1, 1, 1, 1), {"y": np.zeros((1, 128), np.float32)}


def test_an_engine_that_disagrees_is_not_timed(job):
    result = measure(job, [ENGINES["tensorsan"], WrongPeer("wrong")], rounds=2, runs=1)
    assert {name: len(rounds) for name, rounds in result.rounds.items()} == {"tensorsan": 2}
    assert "output 'y' is off" in result.failures["wrong"]


def test_no_length_comes_twice(job, tmp_path):
    result = measure_lengths(job, 1, tmp_path)
    lengths = [np.load(path)["input_ids"].size for path in tmp_path.glob("toy-lengths/*")]
    assert len(set(lengths)) == len(lengths) == len(result.new_ms[0]) + 1 > 20


def test_a_decoder_is_shortened_in_its_past():
    feeds = {
        "input_ids": np.int64([[5]]),
        "position_ids": np.int64([[9]]),
        "attention_mask": np.ones((1, 10)),
    }
    short = shortened(feeds | {"past": np.ones((1, 2, 9, 8))}, 4)
    assert [x.shape for x in short.values()] == [(1, 1), (1, 1), (1, 4), (1, 2, 3, 8)]
    assert short["position_ids"] == 3


def test_nodes_are_counted_in_subgraphs_but_not_constants(tensorsan):
    model = parse("""
    g (bool c, float x) => (float y) {
        k = Constant<value_float = 1.0>()
        y = If(c) <then_branch = a () => (float p) { p = Add(x, k) },
                   else_branch = b () => (float q) { q = Constant<value_float = 2.0>() }>
    }""")
    assert count_nodes(tensorsan.save(model)) == 2


def result(model, **minima):
    rounds = {name: [Timing(ms, 2 * ms, 10 * ms, ms * 2**20)] for name, ms in minima.items()}
    return Result(model, 2, 7, rounds, {name: "cannot load" for name in ENGINES if name not in minima})


def test_each_target_gets_its_verdict():
    figures = Figures(
        "",
        list(ENGINES),
        [result("a", tensorsan=1, onnxruntime=4, openvino=1), result("b", tensorsan=9, onnxruntime=4)],
        [Product("constant", 2, [80, 92], [100, 95]), Product("run-time", 2, [89], [100])],
        [Lengths("a", 2, [8, 9], [[10, 50], [30, 11]], [[10, 10], [10, 12]])],
        [Nodes("a", 9, {"tensorsan": 5, "onnxsim": 6, "onnxslim": 4})],
    )
    assert [(verdict.found, verdict.word) for verdict in verdicts(figures)] == [
        ("0.750 (2 models)", "met"),
        ("1.500 (2 models)", "missed"),
        ("2.250 (b)", "missed"),
        ("0.750 (2 models)", "missed"),
        ("0.750 (2 models)", "missed"),
        ("92.0%", "met"),
        ("89.0%", "missed"),
        ("1.050 (a)", "met"),
        ("1.250 (a)", "missed"),
    ]
    text = render(figures)
    assert "| b | 2 | 7 | 9.00 (18.00) | 4.00 (8.00) | n/a | 2.25 (2.25) | n/a |" in text
    assert "openvino on b: cannot load" in text
    assert figures.is_complete


def test_a_model_that_does_not_run_meets_no_target():
    figures = Figures(
        "", list(ENGINES), [result("a", tensorsan=1, onnxruntime=9), result("b", onnxruntime=9)]
    )
    assert {verdict.word for verdict in verdicts(figures)} == {"incomplete"}
    assert not figures.is_complete


@pytest.mark.zoo
@pytest.mark.heavy
def test_one_command_measures_every_part(tensorsan, tmp_path):
    flags = [
        "--models",
        "minilm",
        "--threads",
        "1",
        "--rounds",
        "1",
        "--runs",
        "1",
        "--json",
        tmp_path / "raw.json",
    ]
    environment = {name: value for name, value in os.environ.items() if name != "TENSORSAN_VERIFY"}
    command = [sys.executable, "-m", "tools.benchmark", *flags]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall(r"\| (met|missed) \|", done.stdout)) == 9
    assert "n/a" not in done.stdout
    assert all(
        json.loads((tmp_path / "raw.json").read_text())[x] for x in ("models", "products", "lengths", "nodes")
    )
