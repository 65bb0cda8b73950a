"""--timeout, --max-memory, and what an interrupted command leaves behind."""

import resource
import signal
import subprocess
import time

import numpy as np
import pytest
from onnx_builders import assert_refused, echo, graph, model, node, port, values, weight

X = {"x": values(4)}


def endless():
    step = [node("Identity", ["go"], ["again"]), node("Neg", ["state"], ["next"])]
    ports = [port("trip", (), np.int64), port("go", (), np.bool_), port("state", (4,))]
    body = graph(step, ports, [port("again", (), np.bool_), port("next", (4,))])
    loop = node("Loop", ["", "yes", "x"], ["y"], body=body)
    return model([loop], [port("x", (4,))], weights=[weight("yes", np.array(True))])


def hungry():
    """Needs 1 GiB for its output."""
    nodes = [node("Tile", ["x", "times"], ["y"])]
    return model(nodes, [port("x", (4,))], weights=[weight("times", np.array([1 << 26]))])


@pytest.fixture
def old_file(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/model.onnx").write_text("old")
    return tmp_path / "out/model.onnx"


def assert_untouched(old_file):
    assert list(old_file.parent.iterdir()) == [old_file]
    assert old_file.read_text() == "old"


@pytest.mark.parametrize("command", ["run", "check", "bench"])
def test_a_loop_that_never_ends_meets_the_timeout(tensorsan, command):
    path = tensorsan.save(endless())
    result = tensorsan.raw(command, path, *tensorsan.input_flags(X), "--timeout", 0.2, timeout=60)
    assert_refused(result, path.name, "--timeout of 0.2 s")


def test_a_large_result_meets_the_memory_limit(tensorsan):
    path = tensorsan.save(hungry())
    result = tensorsan.raw("run", path, *tensorsan.input_flags(X), "--max-memory", "0.25GiB")
    assert_refused(result, path.name, "--max-memory of 256")


def test_folding_stops_at_256_mib_in_all(tensorsan):
    """Each of the 18 ranges takes 16 MiB."""
    nodes, weights = [], [weight("step", 1)]
    for n in range(18):
        weights += [weight(f"first{n}", n), weight(f"end{n}", n + (1 << 21))]
        nodes.append(node("Range", [f"first{n}", f"end{n}", "step"], [f"range{n}"]))
        nodes.append(node("Gather", [f"range{n}", "i"], [f"y{n}"]))
    source = model(nodes, [port("i", (), np.int64)], [f"y{n}" for n in range(18)], weights)
    lowered = tensorsan.raw("inspect", tensorsan.save(source), "--lowered").stdout
    assert 8 < lowered.count("Constant i64[2097152]") <= 16


@pytest.mark.parametrize("size", ["4G", "4096 mb", "0.5T"])
def test_a_run_within_the_limits_is_unchanged(tensorsan, size):
    outputs = tensorsan.run(echo((4,)), X, "--timeout", 600, "--max-memory", size)
    np.testing.assert_array_equal(outputs["y"], X["x"])


@pytest.mark.parametrize("size", ["4096", "G", "0M", "-1G", "1.2.3G", "4GiBs", "4 ", "", "9999999999T"])
def test_a_bad_size_is_refused(tensorsan, size):
    assert_refused(tensorsan.raw("inspect", tensorsan.save(echo()), "--max-memory", size), "--max-memory")


@pytest.mark.parametrize("command", [["opt"], ["convert", "--to", "fp16"]], ids=["opt", "convert"])
class TestTheOldFileStays:
    def test_after_a_timeout(self, tensorsan, command, old_file):
        result = tensorsan.raw(*command, tensorsan.save(endless()), "-o", old_file, "--timeout", 0.3)
        assert_refused(result, "--timeout")
        assert_untouched(old_file)

    @pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
    def test_after_a_signal(self, tensorsan, command, old_file, ending):
        with subprocess.Popen(
            [tensorsan.path, *command, tensorsan.save(endless()), "-o", old_file]
        ) as process:
            deadline = time.monotonic() + 60
            while len(list(old_file.parent.iterdir())) == 1 and time.monotonic() < deadline:
                time.sleep(0.01)
            process.send_signal(ending)
        assert process.returncode == -ending
        assert old_file.read_text() == "old"
        if ending != signal.SIGKILL:
            assert_untouched(old_file)

    def test_when_there_is_no_room(self, tensorsan, command, old_file):
        product = model(
            [node("MatMul", ["x", "w"], ["y"])], [port("x", (1, 64))], weights=[weight("w", values(64, 64))]
        )
        result = subprocess.run(
            [tensorsan.path, *command, tensorsan.save(product), "-o", old_file],
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        )
        assert_refused(result, "cannot write")
        assert_untouched(old_file)


@pytest.mark.parametrize(("command", "flag", "name"), [("run", "-o", "y.npy"), ("check", "--json", "y.json")])
def test_an_old_result_stays_when_there_is_no_room(tensorsan, old_file, command, flag, name):
    old_file = old_file.rename(old_file.with_name(name))
    target = old_file.parent if command == "run" else old_file
    result = subprocess.run(
        [tensorsan.path, command, tensorsan.save(echo()), *tensorsan.input_flags(X), flag, target],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20)),
    )
    assert_refused(result, "cannot write", name)
    assert_untouched(old_file)
