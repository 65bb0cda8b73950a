"""The commands, their errors, and their manners in a pipe and on a terminal."""

import json
import os
import pty
import re
import resource
import subprocess

import numpy as np
import onnx
import onnx.parser
import pytest

from tools.paths import ROOT

EXAMPLE = ROOT / "examples/text_classifier"
X = np.float32([[1, 4], [9, 16]])


def model(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')


ROOT_MODEL = model("g (float[batch, 2] x) => (float[batch, 2] y) { y = Sqrt(x) }")
DENSE = model("""g (float[batch, 2] x) => (float[batch, 3] y) <float[2, 3] w = {1, 2, 3, 4, 5, 6}> {
    product = MatMul(x, w)
    once = Relu(product)
    y = Relu(once)
}""")
LOOKUP = model("g (int64[n] ids) => (float[n] y) <float[3] table = {1, 2, 3}> { y = Gather(table, ids) }")


def arguments(tensorsan, proto, **feeds):
    return [tensorsan.save(proto), *tensorsan.input_flags(feeds or None)]


def on_terminal(tensorsan, *words, **environment):
    """All that the program writes to a pseudo-terminal."""
    reader, writer = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | environment
    process = subprocess.Popen([tensorsan.path, *words], stdout=writer, stderr=writer, env=environment)
    os.close(writer)
    written = b""
    with os.fdopen(reader, "rb", buffering=0) as screen:
        try:
            while chunk := screen.read(4096):
                written += chunk
        except OSError:  # How Linux says that the other end has closed.
            pass
    assert process.wait() in (0, 1, 2)
    return written.decode()


def as_seen(written):
    """What is left on the screen after carriage returns, without colour."""
    lines = []
    for line in re.sub(r"\x1b\[[\d;]*m", "", written).split("\r\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown.rstrip())
    return "\n".join(lines)


def test_version_and_help(tensorsan):
    assert re.fullmatch(r"tensorsan \d+\.\d+\.\d+\n", tensorsan.raw("--version").stdout)
    overview = tensorsan.raw("--help").stdout
    manual = (ROOT / "docs/cli.md").read_text()
    for command in ("run", "check", "inspect", "bench"):
        result = tensorsan.raw(command, "--help")
        assert result.returncode == 0
        assert f"  tensorsan {command} model.onnx" in result.stdout
        assert f"  tensorsan {command} model.onnx" in overview
        flags = set(re.findall(r"--[a-z]+", result.stdout)) - {"--help", "--input", "--output"}
        assert [flag for flag in flags if flag not in manual] == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "no command"),
        ("rnu MODEL", "no command 'rnu'"),
        ("run", "MODEL is required"),
        ("run MODEL --fast", "--fast"),
        ("run MODEL --json out.json", "--json"),
        ("run absent.onnx", "absent.onnx"),
        ("run MODEL --threads 0", "from 1 to"),
        ("run MODEL --threads two", "'two'"),
        ("run MODEL --dim batch", "not a name and a size"),
        ("run MODEL --dim batch=-1", "not a name and a size"),
        ("run MODEL --dim bacth=2", "choose from 'batch'"),
        ("run MODEL --dim batch=2 --dim x:0=3", "two sizes"),
        ("run MODEL --dim batch=2 -i x.npy", "--dim sizes generated inputs"),
        ("check MODEL --tolerance nan", "--tolerance"),
        ("check MODEL --json absent/findings.json", "cannot write absent/findings.json"),
        ("bench MODEL --runs 0", "--runs"),
        ("inspect MODEL --brief", "add --ir"),
        ("inspect MODEL --ir --dim batch=2", "excludes"),
        ("run MODEL --\x1b[2J", r"--\x1b[2J"),
    ],
)
def test_bad_usage_names_its_cause(tensorsan, tmp_path, words, cause):
    result = tensorsan.raw(*words.replace("MODEL", tensorsan.save(DENSE).name).split(), cwd=tmp_path)
    assert result.returncode == 2
    assert re.search("^error: ", result.stderr, re.MULTILINE)
    assert cause in result.stderr


@pytest.mark.parametrize("flags", [[], ["--reference"], ["--threads", "3"]])
def test_run_summarises_and_writes(tensorsan, tmp_path, flags):
    path, *inputs = arguments(tensorsan, ROOT_MODEL, x=X)
    result = tensorsan.raw("run", *inputs, path, "-o", "out", *flags, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "y  float32[2, 2]  1, 2, 3, 4  -> out/y.npy\n"
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), np.sqrt(X))


def test_run_points_from_a_nan_to_check(tensorsan):
    result = tensorsan.raw("run", *arguments(tensorsan, ROOT_MODEL, x=-X))
    assert result.returncode == 0
    assert "tensorsan check" in result.stderr


@pytest.mark.parametrize("command", ["run", "bench"])
def test_a_fault_that_stops_a_run_is_a_finding(tensorsan, command):
    result = tensorsan.raw(command, *arguments(tensorsan, LOOKUP, ids=np.int64([0, 7])))
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error[out-of-bounds]: ")


def test_check_says_whether_the_tuned_path_was_clean(tensorsan):
    assert tensorsan.check(ROOT_MODEL, {"x": X}).text == "the tuned path was clean\n0 errors, 0 notes\n"
    report = tensorsan.check(ROOT_MODEL, {"x": X * np.float32([1, -1])})
    assert "ran again node by node" in report.text
    assert report.text.endswith("\n1 error, 0 notes\n")
    expected = {"kind": "nan", "node": "y", "op": "Sqrt", "source": None, "index": [0, 1], "value": "nan"}
    assert expected.items() <= report.errors[0].items()


def test_json_on_standard_output_stands_alone(tensorsan):
    result = tensorsan.raw("check", *arguments(tensorsan, ROOT_MODEL, x=-X), "--json", "-")
    assert (result.returncode, json.loads(result.stdout)["version"]) == (1, 1)
    assert "error[nan]" in result.stderr


def test_names_in_a_model_stay_text(tensorsan, tmp_path):
    proto = onnx.ModelProto()
    proto.CopyFrom(ROOT_MODEL)
    proto.graph.node[0].name = "\x1b[2J\nBYTE"
    proto.graph.node[0].output[0] = proto.graph.output[0].name = "\x1b]0;title\x07"
    path = tmp_path / "odd.onnx"
    path.write_bytes(proto.SerializeToString().replace(b"BYTE", b'\xff\xfe"\\'))
    report = tensorsan.check(path, {"x": -X})
    assert report.errors[0]["node"] == '\x1b[2J\n\ufffd\ufffd"\\'
    assert "\x1b" not in report.text
    for words in (["run"], ["inspect"], ["inspect", "--ir"], ["bench", "--profile"]):
        result = tensorsan.raw(*words, path)
        assert r"\x1b" in result.stdout
        assert "\x1b" not in result.stdout


def test_inspect_counts(tensorsan):
    text = tensorsan.raw("inspect", tensorsan.save(DENSE), "--dim", "batch=10").stdout
    flops = 10 * 3 * (2 * 2 + 2)
    for line in ("nodes 3", "parameters 6 (24 bytes)", f"FLOPs {flops} at batch=10", "x float32[batch, 2]"):
        assert line in re.sub(" +", " ", text)
    assert text.endswith("operators\n  2  Relu\n  1  MatMul\n")


def test_printed_ir_is_the_same_model(tensorsan, tmp_path):
    original, text = EXAMPLE / "model.onnx", tmp_path / "model.txt"
    text.write_text(tensorsan.raw("inspect", original, "--ir").stdout)
    assert tensorsan.raw("inspect", text, "--ir").stdout == text.read_text()
    for command, inputs in (("run", "healthy.json"), ("check", "empty_text.json")):
        expected, actual = (tensorsan.raw(command, m, "-i", EXAMPLE / inputs) for m in (original, text))
        assert (actual.returncode, actual.stdout) == (expected.returncode, expected.stdout)


def test_printed_ir_keeps_output_names_and_defaults(tensorsan, tmp_path):
    proto = model("""g (float[2] x, float[2] bias) => (float[2] a, float[2] b) <float[2] bias = {10, 20}> {
        a = Add(x, bias)
        b = Identity(a)
    }""")
    text = tmp_path / "model.txt"
    text.write_text(tensorsan.raw("inspect", tensorsan.save(proto), "--ir").stdout)
    result = tensorsan.raw("run", text, *tensorsan.input_flags({"x": X[0]}))
    assert result.stdout == "a  float32[2]  11, 24\nb  float32[2]  11, 24\n"


@pytest.mark.parametrize(("flags", "cause"), [(["--ir", "--brief"], "left out"), (["--lowered"], "")])
def test_listings_for_people_are_refused_as_models(tensorsan, tmp_path, flags, cause):
    text = tmp_path / "model.txt"
    text.write_text(tensorsan.raw("inspect", EXAMPLE / "model.onnx", *flags).stdout)
    assert text.read_text().startswith("version 1\ngraph(%tokens: i64[batch, length]) {\n")
    result = tensorsan.raw("run", text)
    assert result.returncode == 2
    assert re.match(rf"error: .*model.txt:\d+:\d+: .*{cause}.*\n  help: ", result.stderr)


@pytest.mark.parametrize("flags", [[], ["--check"], ["--profile"]])
def test_bench_reports_its_times(tensorsan, flags):
    result = tensorsan.raw("bench", tensorsan.save(DENSE), "--runs", 4, "--threads", 2, "--json", "-", *flags)
    times = json.loads(result.stdout)
    assert (times["version"], times["threads"], times["runs"]) == (1, 2, 4)
    assert times["check"] == ("--check" in flags)
    assert 0 < times["min_ms"] <= times["median_ms"] <= times["max_ms"]
    assert times["load_ms"] > 0
    assert bool(re.search(r"by kernel\n.*GFLOP/s", result.stderr)) == ("--profile" in flags)


def test_colour_and_progress_appear_only_on_a_terminal(tensorsan):
    words = ["check", *arguments(tensorsan, ROOT_MODEL, x=-X)]
    piped = subprocess.run([tensorsan.path, *words], capture_output=True)
    plain = piped.stdout.decode()
    assert piped.stderr == b""
    assert not re.search("[\x1b\r]", plain)

    written = on_terminal(tensorsan, *words)
    assert "\x1b[1;31merror[nan]" in written
    assert "checking..." in written
    assert as_seen(written) == plain
    assert "\x1b" not in on_terminal(tensorsan, *words, NO_COLOR="1")
    assert on_terminal(tensorsan, *words, TERM="dumb") == plain.replace("\n", "\r\n")


def test_a_terminal_gets_clean_errors_and_no_large_weights(tensorsan):
    assert as_seen(on_terminal(tensorsan, "run", "absent.onnx")) == tensorsan.raw("run", "absent.onnx").stderr
    words = ["inspect", EXAMPLE / "model.onnx", "--ir"]
    assert as_seen(on_terminal(tensorsan, *words)) == tensorsan.raw(*words, "--brief").stdout


def test_a_closed_pipe_changes_neither_status_nor_files(tensorsan, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    report = tmp_path / "findings.json"
    words = [tensorsan.path, "check", *arguments(tensorsan, ROOT_MODEL, x=-X), "--json", report]
    result = subprocess.run(words, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")
    assert len(json.loads(report.read_text())["findings"]) == 1


def test_output_that_cannot_be_written_is_an_error(tensorsan, tmp_path):
    with (tmp_path / "listing.txt").open("wb") as listing:
        result = subprocess.run(
            [tensorsan.path, "inspect", tensorsan.save(DENSE), "--ir"],
            stdout=listing,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10)),
        )
    assert result.returncode == 2
    assert b"cannot write to standard output" in result.stderr
