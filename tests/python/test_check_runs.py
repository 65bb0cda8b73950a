"""`check` over many inputs: folders of samples, searches and repros, and what --as adds to its output."""

import json
import shlex

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx_builders import assert_refused
from test_cli import as_seen, on_terminal


def model(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')


SQUARE = model("g (float[n] x) => (float[n] y) { y = Mul(x, x) }")
ROOTS = model("g (float[n] a, float[n] b) => (float[n] p, float[n] q) { p = Sqrt(a)  q = Sqrt(b) }")


def fill(folder, files):
    """A dict becomes an .npz file, a string a text file, and a list an array."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            np.savez(path, **{key: np.float32(value) for key, value in content.items()})
        elif isinstance(content, str):
            path.write_text(content)
        elif path.suffix == ".pb":
            onnx.save_tensor(onnx.numpy_helper.from_array(np.float32(content)), path)
        else:
            np.save(path, np.float32(content))
    return folder


def check(tensorsan, proto, *flags):
    result = tensorsan.raw("check", tensorsan.save(proto), "--json", "-", *flags)
    assert result.returncode != 2, result.stderr
    return result.returncode, json.loads(result.stdout), result.stderr


def test_findings_merge_by_node_in_the_order_of_the_graph(tensorsan, tmp_path):
    files = {
        "s1.npz": {"a": [1], "b": [1]},
        "s9.npz": {"a": [1, 1], "b": [1, -1]},
        "s10.npz": {"a": [-1], "b": [-1]},
        "README.md": "about",
        ".hidden.npz": {},
    }
    data = fill(tmp_path / "data", files)
    status, report, text = check(tensorsan, ROOTS, "--data", data)
    assert (status, report["runs"]) == (1, 3)
    assert [(f["node"], f["runs"], f["sample"], f["index"]) for f in report["findings"]] == [
        ("p", 1, f"{data}/s10.npz", [0]),
        ("q", 2, f"{data}/s9.npz", [1]),
    ]
    for phrase in ("3 samples", "2 with an error", "s9.npz (one of 2 that show it)", "README.md"):
        assert phrase in text


def test_an_error_outranks_the_notes_of_its_node(tensorsan, tmp_path):
    chosen = model("""g (float[n] x, float[n] y) => (float[n] z) {
        root = Sqrt(x)
        use = Cast<to = 9>(y)
        z = Where(use, root, y)
    }""")
    files = {f"{i}.npz": {"x": [-1], "y": [use]} for i, use in enumerate([0, 1, 0])}
    _, report, _ = check(tensorsan, chosen, "--data", fill(tmp_path / "data", files))
    [finding] = report["findings"]
    assert (finding["severity"], finding["runs"], finding["sample"][-5:]) == ("error", 1, "1.npz")


@pytest.mark.parametrize(
    ("proto", "files", "runs", "node"),
    [
        (ROOTS, {"1/a.npy": [1], "1/b.json": "[1]", "2/a.csv": "1", "2/b.npy": [-1], "2/c.npy": [0]}, 2, "q"),
        (ROOTS, {"set/input_0.pb": [1], "set/input_1.pb": [-1], "set/output_0.pb": [1]}, 1, "q"),
        (ROOTS, {"a=1/all.npz": {"a": [-1], "b": [1]}, "b=2.json": '{"a": [1], "b": [1]}'}, 2, "p"),
        (ROOTS, {"a.npy": [-1], "b.npy": [1]}, 1, "p"),
        (SQUARE, {"x.npy": [1], "two.CSV": "1", "3/any.npy": [1e30]}, 3, "y"),
    ],
)
def test_each_layout_is_read(tensorsan, tmp_path, proto, files, runs, node):
    _, report, _ = check(tensorsan, proto, "--data", fill(tmp_path / "data", files))
    assert (report.get("runs", 1), [finding["node"] for finding in report["findings"]]) == (runs, [node])


@pytest.mark.parametrize(
    ("files", "phrases"),
    [
        ({}, ["cannot read the folder"]),
        ({"notes.txt": ""}, ["holds no sample"]),
        ({"1.npz": {"a": [1], "b": [1]}, "2.npz": "junk"}, ["2.npz"]),
        ({"short.npz": {"a": [1]}}, ["short.npz", "'b'", "subfolder"]),
        ({"deep.npz": {"a": [[1, 2], [3, 4]], "b": [1]}}, ["deep.npz", "[2, 2]"]),
        ({"1/a.npy": [1], "1/bb.npy": [1]}, ["bb.npy is named after no input"]),
        ({"lone.npy": [1]}, ["lone.npy", "subfolder"]),
    ],
)
def test_a_bad_sample_is_named(tensorsan, tmp_path, files, phrases):
    assert_refused(
        tensorsan.raw("check", tensorsan.save(ROOTS), "--data", fill(tmp_path / "data", files)), *phrases
    )


def test_the_progress_bar_shows_only_on_a_terminal_and_leaves_nothing(tensorsan, tmp_path):
    data = fill(tmp_path / "data", {f"{i}.npy": [i] for i in range(3)})
    words = ["check", tensorsan.save(SQUARE), "--data", data]
    written, piped = on_terminal(tensorsan, *words), tensorsan.raw(*words)
    assert f"checking [{' ' * 30}] 0/3" in written
    assert "0/3" not in "".join(as_seen(written)) + piped.stdout + piped.stderr


def test_headroom_is_the_least_over_all_samples(tensorsan, tmp_path):
    data = fill(tmp_path / "data", {"1.npy": [2], "2.npy": [-16, 1], "3.npy": [4]})
    status, report, text = check(tensorsan, SQUARE, "--data", data, "--as", "fp16")
    assert status == 0
    assert [(h["node"], h["type"], h["peak"], h["factor"]) for h in report["headroom"]] == [
        ("x", "fp16", 16, 65504 / 16),
        ("y", "fp16", 256, 65504 / 256),
    ]
    assert text.index("256x") < text.index("4094x")


def test_only_the_least_headroom_is_listed_unless_all_is_asked_for(tensorsan):
    steps = " ".join(f"v{i + 1} = Add(v{i}, v{i})" for i in range(9))
    chain = model(f"g (float[1] v0) => (float[1] v9) {{ {steps} }}")
    for flags, listed in [([], range(5, 10)), (["--headroom"], range(10))]:
        text = tensorsan.check(chain, {"v0": np.float32([1])}, "--as", "fp16", *flags).text
        assert [i for i in range(10) if f" v{i}\n" in text] == list(listed)


def test_as_is_moot_for_a_narrow_model(tensorsan):
    narrow = model("g (float16[n] x) => (float16[n] y) { y = Mul(x, x) }")
    _, report, text = check(tensorsan, narrow, "--as", "bf16")
    assert "--as changes nothing" in text
    assert {entry["type"] for entry in report["headroom"]} == {"fp16"}


def test_a_checked_bench_mutes_a_harmless_alarm(tensorsan):
    harmless = model("""g (float[n] x) => (float[n] y) <float one = {1}> {
        big = Exp(x)
        sum = Add(big, one)
        y = Div(one, sum)
    }""")
    flags = [*tensorsan.input_flags({"x": np.float32([100, 0])}), "--check", "--runs", 10, "--json", "-"]
    times = json.loads(tensorsan.raw("bench", tensorsan.save(harmless), *flags).stdout)
    assert times["diagnosed_runs"] < times["runs"] / 2


def test_a_fuzzed_fault_comes_back_from_its_seed_its_case_and_its_repro(tensorsan, tmp_path):
    flags = ["--as", "fp16", "--fuzz", 30, "--seed", 7, "--range", "x=1:1000"]
    status, report, text = check(tensorsan, SQUARE, *flags, "--repro", tmp_path / "repro")
    [finding] = report["findings"]
    assert (status, report["runs"], finding["kind"]) == (1, 30, "overflow")
    assert finding["sample"].startswith("fuzz case ")
    assert check(tensorsan, SQUARE, *flags)[1] == report

    assert np.load(tmp_path / "repro/case/x.npy").max() > 255
    _, again, _ = check(tensorsan, SQUARE, "--as", "fp16", "--data", tmp_path / "repro/case")
    assert again["findings"][0]["message"] == finding["message"]
    command = shlex.split(text.split("there, run: ")[1].splitlines()[0])
    assert tensorsan.raw(*command[1:], cwd=tmp_path / "repro").returncode == 1


def test_each_error_gets_its_own_repro(tensorsan, tmp_path):
    tensorsan.check(ROOTS, {"a": np.float32([-1]), "b": np.float32([-1])}, "--repro", tmp_path / "r")
    [first], [second] = (tmp_path / "r").glob("*.onnx"), (tmp_path / "r/error-2").glob("*.onnx")
    assert [onnx.load(path).graph.output[0].name for path in (first, second)] == ["p", "q"]


def test_a_new_repro_replaces_all_of_the_last_and_nothing_else(tensorsan, tmp_path):
    folder = tmp_path / "r"
    fuzz = [
        "check",
        tensorsan.save(SQUARE),
        "--as",
        "fp16",
        "--fuzz",
        5,
        "--range",
        "x=300:1000",
        "--repro",
        folder,
    ]
    tensorsan.check(ROOTS, {"a": np.float32([-1]), "b": np.float32([-1])}, "--repro", folder)
    for _ in range(2):
        assert tensorsan.raw(*fuzz).returncode == 1
        assert {path.name for path in folder.iterdir()} == {"case", "repro.json", "repro.onnx", "x.npy"}
    assert_refused(tensorsan.raw(*fuzz, "--data", folder / "case"), "the case that this command reads")
    tensorsan.check(SQUARE, {"x": np.load(folder / "case/x.npy")}, "--as", "fp16", "--repro", folder)
    assert not (folder / "case").exists()

    (folder / "case").mkdir()
    (folder / "case/x.npy").write_text("mine")
    assert_refused(tensorsan.raw(*fuzz), "'case/x.npy', which would be lost")
    assert (folder / "case/x.npy").read_text() == "mine"


def test_a_report_replaces_no_file_of_its_command(tensorsan, tmp_path):
    source, sample, link = tensorsan.save(SQUARE), tmp_path / "x.json", tmp_path / "link"
    sample.write_text("[1, 2]")
    link.symlink_to(source)
    for flags, phrase in [
        (["--json", source], "this command reads it"),
        (["--html", link], "this command reads it"),
        (["-i", f"x={sample}", "--json", "x.json"], "this command reads it"),
        (["--json", "report", "--sarif", "./report"], "two reports"),
        (["--html", "missing/page.html"], "no such folder"),
        (["--html", "."], "it is a folder"),
    ]:
        result = tensorsan.raw("check", source, *flags, cwd=tmp_path)
        assert_refused(result, phrase)
        assert result.stdout == ""
    assert (onnx.load(source), sample.read_text()) == (SQUARE, "[1, 2]")


def test_a_search_runs_nothing_outside_its_ranges(tensorsan):
    shifted = model("g (float[n] x) => (float[n] y) <float c = {2}> { d = Sub(x, c)  y = Sqrt(d) }")
    status, report, _ = check(tensorsan, shifted, "--fuzz", 20, "--prove", "--range", "x=3:4")
    assert (status, report["findings"]) == (0, [])
    assert report["ranges"] == [{"input": "x", "low": 3, "high": 4}]


def test_a_proof_takes_its_ranges_from_every_sample(tensorsan, tmp_path):
    data = fill(tmp_path / "data", {f"{i}.npy": [0.5, 1] for i in range(40)})
    flags = ["--data", data, "--as", "fp16", "--prove"]
    assert [n["verdict"] for n in check(tensorsan, SQUARE, *flags)[1]["proof"]["nodes"]] == ["proved"]
    fill(data, {"37.npy": [-300]})
    assert [n["verdict"] for n in check(tensorsan, SQUARE, *flags)[1]["proof"]["nodes"]] == ["open"]


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("check --as half", "fp16 or bf16"),
        ("check --no-clamp", "--as"),
        ("bench --as fp16", "--check"),
        ("check --seed 1", "--fuzz"),
        ("check --range x=0:1", "--fuzz N or --prove"),
        ("check --data d -i x.npy", "excludes"),
        ("check --data d --dim n=1", "--data gives real ones"),
        ("check --json - --sarif -", "only one report"),
    ],
)
def test_flags_that_do_not_fit_are_refused(tensorsan, words, phrase):
    command, *flags = words.split()
    assert_refused(tensorsan.raw(command, tensorsan.save(SQUARE), *flags), phrase)
