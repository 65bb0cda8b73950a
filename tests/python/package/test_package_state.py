"""Folders, signatures and variables, as the Python package and the C API show them."""

import ctypes

import numpy as np
import pytest
from tensorflow_builders import counter, written

import tensorsan as ts
from tools import paths

pytestmark = pytest.mark.package


@pytest.fixture
def folder(tmp_path):
    return written(tmp_path / "model", counter(start=5.0))


@pytest.mark.parametrize("check", [False, True])
def test_state_is_hidden_but_can_be_named(folder, check):
    session = ts.load(folder, check=check)
    assert [port.name for port in session.inputs + session.outputs] == ["x", "y"]
    assert {name: y.tolist() for name, y in session.run(1).items()} == {"y": [6, 60]}
    assert session.run(1, ["total.next"]) == {"total.next": 7}
    assert session.run({"x": 1, "total": 0})["y"].tolist() == [1, 10]
    assert session.run(2)["y"].tolist() == [3, 30]


def test_a_signature_is_chosen_for_a_folder_and_for_bytes(folder):
    content = (folder / "saved_model.pb").read_bytes()
    for session in ts.load(folder, signature="peek"), ts.load(content, data_folder=folder, signature="peek"):
        assert session.signatures == ("peek", "serving_default")
        assert session.run() == {"total": np.float32(5)}
    with pytest.raises(ts.InvalidError, match="nothing"):
        ts.load(folder, signature="nothing")


@pytest.mark.parametrize(
    ("signature", "inputs", "outputs"), [(b"", [b"x"], [b"y"]), (b"peek", [], [b"total"])]
)
def test_the_c_api_lists_a_signature_s_ports_without_its_state(folder, signature, inputs, outputs):
    api = ctypes.CDLL(paths.ROOT / "build/lib/libtensorsan.so")
    options, session = ctypes.c_void_p(), ctypes.c_void_p()
    assert not api.tensorsan_session_options_create(ctypes.byref(options))
    assert not api.tensorsan_session_options_set_signature(options, signature)
    assert not api.tensorsan_session_load_file(bytes(folder), options, ctypes.byref(session))
    api.tensorsan_port_name.restype = ctypes.c_char_p

    def names(at, count):
        at.restype = ctypes.c_void_p
        ports = [ctypes.c_void_p(at(session, ctypes.c_size_t(i))) for i in range(count(session))]
        return [api.tensorsan_port_name(port) for port in ports]

    assert names(api.tensorsan_session_input, api.tensorsan_session_input_count) == inputs
    assert names(api.tensorsan_session_output, api.tensorsan_session_output_count) == outputs
    api.tensorsan_session_free(session)
    api.tensorsan_session_options_free(options)
