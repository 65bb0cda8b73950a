"""What goes into a run, what comes out, and who owns the memory."""

import gc
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from onnx_builders import assert_same, echo, model, node, port, values, weight
from package_helpers import layer, saved, unary

import tensorsan as ts

pytestmark = pytest.mark.package

TYPES = [*"?bBhHiIlLqefd", ml_dtypes.bfloat16]


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_every_type_and_shape_comes_back(dtype, shape):
    x = np.abs(values(*shape)).astype(dtype).reshape(shape)
    declared = np.int64 if dtype == "q" else dtype
    assert_same(ts.run(echo(None, declared), x)["y"], np.asarray(x))


def test_strings_come_back():
    x = np.array([["", "naïve"], ["a\0b", "\udcff"]], object)
    assert_same(ts.run(echo(None, object), x)["y"], x)
    assert ts.run(echo(None, object), np.array(["a", "bc"]))["y"].tolist() == ["a", "bc"]


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        lambda x: x.astype(np.float64),
        np.ndarray.tolist,
        memoryview,
        OnlyDlpack,
        lambda x: OnlyDlpack(np.asfortranarray(x)),
    ],
)
def test_any_form_of_an_array_is_read_rightly(disguise):
    x = values(3, 64)
    session = ts.load(layer())
    assert_same(session.run(disguise(x))["y"], session.run(x)["y"])


@pytest.mark.parametrize(
    ("inputs", "phrase"),
    [
        ({}, "input 'x' is missing"),
        ({"x": None}, "input 'x' is missing"),
        ({"x": [1], "z": [1]}, "no input 'z'"),
        ({3: [1]}, "no input '3'"),
        ({"x": [1.5]}, "cannot hold"),
        ({"x": [[1]]}, "drop the first axis"),
        ({"x": [[1], [1, 2]]}, "equal lengths"),
        ({"x": np.ones(1, complex)}, "complex128"),
        ({"x": ["a"]}, "must be int64"),
        ({"x": [object()]}, "holds a object"),
        (([1], [2]), "number given is 2"),
    ],
)
def test_bad_inputs_are_explained(inputs, phrase):
    with pytest.raises(ts.InvalidError, match=phrase) as caught:
        ts.run(unary("Neg", np.int64), inputs)
    assert caught.value.help


def resident_peak():
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


@pytest.mark.parametrize("disguise", [np.asarray, OnlyDlpack])
def test_an_input_is_not_copied(disguise):
    session = ts.load(model([node("Shape", ["x"], ["y"])], [port("x", ["n"])]))
    untouched = np.zeros(max(resident_peak(), 1 << 28) // 2, np.float32)  # A copy would double the peak.
    before = resident_peak()
    assert session.run(disguise(untouched))["y"].tolist() == [untouched.size]
    assert resident_peak() - before < untouched.nbytes / 8


def test_an_output_is_not_copied_into_numpy_or_out_through_dlpack():
    session, x = ts.load(unary("Relu")), values(1 << 20)
    tracemalloc.start()
    y = session.run(x)["y"]
    _, allocated_by_numpy = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated_by_numpy < y.nbytes / 8
    assert y.flags.writeable and not y.flags.owndata
    assert np.from_dlpack(y).ctypes.data == y.ctypes.data


@pytest.mark.parametrize("check", [False, True])
def test_outputs_share_memory_with_nothing(check):
    nodes = [
        node("Identity", ["x"], ["input"]),
        node("Identity", ["w"], ["weight"]),
        node("Neg", ["x"], ["first"]),
        node("Flatten", ["first"], ["view"]),
        node("Shape", ["x"], ["shape"]),
    ]
    names = ["input", "weight", "first", "view", "shape"]
    session = ts.load(model(nodes, [port("x", ["n"])], names, [weight("w", values(300))]), check=check)
    x = values(300, seed=1)
    expected = {name: array.copy() for name, array in session.run(x).items()}
    earlier = session.run(x)
    for name, array in session.run(x).items():
        assert_same(array, expected[name])
        array[...] = 77
    later = session.run(x)
    session.run(-x)
    del session
    gc.collect()
    assert_same(x, values(300, seed=1))
    for name in names:
        assert_same(earlier[name], expected[name])
        assert_same(later[name], expected[name])


def test_a_session_outlives_the_overwriting_of_its_file(tmp_path):
    path, x = saved(tmp_path, layer(256)), values(1, 256)
    session = ts.load(path)
    path.write_bytes(b"")
    assert_same(session.run(x)["y"], ts.run(layer(256), x)["y"])


def test_a_cache_grows_in_place_and_no_view_of_it_changes():
    past, new = port("past", [1, 2, "old", 16]), port("new", [1, 2, "fresh", 16])
    session = ts.load(model([node("Concat", ["past", "new"], ["y"], axis=2)], [past, new]))
    rows = values(1, 2, 40, 16)
    history = [rows[:, :, :0]]
    for step in range(40):
        history.append(session.run((history[-1], rows[:, :, step : step + 1]), grow_caches=True)["y"])
    assert len({cache.ctypes.data for cache in history}) < 10
    with pytest.raises(ValueError, match="WRITEABLE"):
        history[-1].flags.writeable = True

    other = values(1, 2, 1, 16, seed=1)
    for start in (history[20], history[40][:, :, :20]):
        for grow in (True, False):
            branch = session.run((start, other), grow_caches=grow)["y"]
            assert_same(branch, np.concatenate([rows[:, :, :20], other], axis=2))
    for length, cache in enumerate(history):
        assert_same(cache, rows[:, :, :length])
