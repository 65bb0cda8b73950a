"""The package as a guest in a process: threads, fork, signals, the floating-point unit, and symbols."""

import ctypes
import ctypes.util
import platform
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_builders import assert_same, values
from package_helpers import endless, layer, output_of, python, saved, script, square, unary

import tensorsan as ts
import tensorsan.onnxruntime as ort
from tensorsan.onnxruntime.capi.onnxruntime_pybind11_state import Fail

pytestmark = pytest.mark.package


@pytest.mark.parametrize("check", [False, True])
def test_one_session_serves_many_threads(check):
    session, w = ts.load(layer(128), threads=2, check=check), values(128, 128, seed=1)

    def serve(seed):
        x = values(1 + seed % 37, 128, seed=seed)
        assert_same(session.run(x)["y"], np.maximum(x @ w, 0))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(300)))


def test_another_thread_goes_on_during_a_run_and_can_end_it():
    session, options = ort.InferenceSession(endless().SerializeToString()), ort.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(Fail, match="cancelled"):
        session.run(None, {"trips": np.array(2**60)}, options)
    options.terminate = False
    assert session.run(None, {"trips": np.array(2)}, options)[0].shape == (64,)


@pytest.mark.parametrize("call", ["session.run(2**60)", "ts.check(session, 2**60)"])
def test_ctrl_c_stops_a_run_and_the_session_lives_on(tmp_path, call):
    text = f"""
        import os, signal, threading, tensorsan as ts
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = ts.load("model.onnx")
        before = session.run(3)["y"]
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            {call}
        except KeyboardInterrupt:
            print((session.run(3)["y"] == before).all())
    """
    saved(tmp_path, endless())
    assert output_of(script(tmp_path, text), cwd=tmp_path, timeout=120) == "True\n"


def test_a_forked_child_uses_the_session_even_if_a_thread_was_running_it(tmp_path):
    text = """
        import os, signal, threading, numpy as np, tensorsan as ts
        session = ts.load("model.onnx", threads=2)
        x = np.ones((256, 256), np.float32)
        expected = session.run(x)["y"]
        def keep_running():
            while True:
                session.run(x[: np.random.randint(1, 256)])
        for child in range(12):
            if child == 2:
                threading.Thread(target=keep_running, daemon=True).start()
            if os.fork() == 0:
                signal.alarm(60)
                same = all((session.run(x[:rows])["y"] == expected[:rows]).all() for rows in (256, 77))
                del session
                os._exit(0 if same else 1)
            assert os.wait()[1] == 0
    """
    saved(tmp_path, layer(256))
    output_of(script(tmp_path, text), cwd=tmp_path)


def test_python_may_exit_while_a_daemon_thread_runs(tmp_path):
    text = """
        import threading, time, numpy as np, tensorsan as ts
        session, x = ts.load("model.onnx"), np.ones((64, 64), np.float32)
        def keep_running():
            while True:
                session.run(x)
        for _ in range(3):
            threading.Thread(target=keep_running, daemon=True).start()
        time.sleep(0.05)
    """
    saved(tmp_path, layer())
    result = python(script(tmp_path, text), cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the constants are x86's")
def test_the_hosts_floating_point_state_and_ours_stay_apart():
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    invalid, overflow, flush_to_zero = 0x01, 0x08, 0x8040
    session, tiny, huge = ts.load(square()), np.full(64, 1e-20, np.float32), np.full(64, 1e30, np.float32)
    subnormal = tiny * tiny

    libm.feclearexcept(invalid | overflow)
    infinite = session.run(huge)["y"]
    assert libm.fetestexcept(overflow) == 0
    assert np.isinf(infinite).all()

    libm.feraiseexcept(invalid)
    assert ts.load(unary("Relu"), check=True).run(tiny)
    assert libm.fetestexcept(invalid) == invalid

    usual = (ctypes.c_uint32 * 8)()
    libm.fegetenv(usual)
    flushing = (ctypes.c_uint32 * 8)(*usual[:7], usual[7] | flush_to_zero)
    libm.fesetenv(flushing)
    try:
        ours, hosts = ts.load(square()).run(tiny)["y"], tiny * tiny
    finally:
        libm.fesetenv(usual)
    assert_same(ours, subnormal)
    assert subnormal.all() and not hosts.any()


def test_the_extension_exports_only_its_entry_point():
    command = ["nm", "--dynamic", "--defined-only", "--just-symbols", ts._core.__file__]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.split() == [
        "PyInit__core"
    ]
