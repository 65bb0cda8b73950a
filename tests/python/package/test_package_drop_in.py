"""The same code runs with onnxruntime and with the drop-in, and must see the same."""

import dataclasses
import importlib
import inspect
import queue
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_builders import assert_same, echo, model, node, port, values, weight
from package_helpers import PACKAGE_PATH, lookup, output_of, python, saved, script, square, unary

import tensorsan as ts
import tensorsan.onnxruntime as drop_in
from tools.zoo.catalog import MODELS

pytestmark = pytest.mark.package

X = values(1, 1, 2)


def biased():
    nodes = [node("Add", ["x", "b"], ["y"]), node("Shape", ["y"], ["size"])]
    proto = model(nodes, [port("x", ["n", None, 2]), port("b", [2])], ["y", "size"], [weight("b", values(2))])
    proto.producer_name, proto.doc_string, proto.domain, proto.model_version = "maker", "text", "org", 3
    onnx.helper.set_model_props(proto, {"character": "a\nb"})
    return proto


def session(ort, proto=None, **options):
    return ort.InferenceSession((proto or biased()).SerializeToString(), **options)


def signature(loaded):
    lists = loaded.get_inputs(), loaded.get_outputs(), loaded.get_overridable_initializers()
    return [[(arg.name, arg.type, arg.shape, str(arg)) for arg in args] for args in lists]


def metadata(loaded):
    return [
        getattr(loaded.get_modelmeta(), field.name) for field in dataclasses.fields(drop_in.ModelMetadata)
    ]


def facts(value):
    kinds = value.is_tensor(), value.has_value(), value.is_sparse_tensor(), value.is_tensor_sequence()
    sizes = value.shape(), value.tensor_size_in_bytes()
    return value.data_type(), value.element_type(), value.device_name(), kinds, sizes, value.numpy()


def fixed_sizes(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 4)
    return signature(session(ort, sess_options=options))


def terminated(ort):
    options = ort.RunOptions()
    options.terminate = True
    return session(ort).run(None, {"x": X}, options)


def asynchronous(ort):
    options, results = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    loaded = session(ort, sess_options=options)
    loaded.run_async(["y"], {"x": X}, lambda *arguments: results.put(arguments), "mine")
    return results.get(timeout=60)


def shared_value(ort):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    value.update_inplace(x + 1)
    views = value.numpy(), np.asarray(value), ort.OrtValue.from_dlpack(x).numpy()
    return (
        x,
        facts(value),
        value.data_ptr() == x.ctypes.data,
        [view.ctypes.data == x.ctypes.data for view in views],
    )


def bound(ort, shape=X.shape, output="y"):
    """As Optimum does it: raw pointers, and memory that changes between runs."""
    loaded, x, y = session(ort), X.copy(), np.zeros(shape, np.float32)
    binding = loaded.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("size")
    binding.bind_output(output, "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    seen = []
    for _ in range(2):
        binding.synchronize_inputs()
        loaded.run_with_iobinding(binding)
        binding.synchronize_outputs()
        seen += [
            y.copy(),
            binding.copy_outputs_to_cpu(),
            binding.get_outputs()[1].data_ptr() == y.ctypes.data,
        ]
        x += 1
    return seen


def bound_values(ort):
    loaded = session(ort)
    binding, y = loaded.io_binding(), ort.OrtValue.ortvalue_from_shape_and_type([1, 1, 2], np.float32)
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X))
    binding.bind_ortvalue_output("y", y)
    loaded.run_with_iobinding(binding)
    return facts(y)


def unbound(ort, clear):
    loaded = session(ort)
    binding = loaded.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    getattr(binding, clear)()
    loaded.run_with_iobinding(binding)


def feeding(feed, names=None, proto=None):
    return lambda ort: session(ort, proto).run(names, feed)


WORKING = {
    "signature": lambda ort: signature(session(ort)),
    "odd sizes": lambda ort: signature(session(ort, echo(["?", -1, "", 0, "a + b"])))[0],
    "unknown rank": lambda ort: signature(session(ort, echo())),
    "type strings": lambda ort: [signature(session(ort, echo([], t))) for t in "?bBhHiIlLefdO"],
    "metadata": lambda ort: [metadata(session(ort)), metadata(session(ort, echo()))],
    "fixed sizes": fixed_sizes,
    "all outputs": feeding({"x": X}),
    "no names": feeding({"x": X}, []),
    "chosen outputs": feeding({"x": X}, ("size", "y", "y")),
    "override": feeding({"x": X, "b": X[0, 0]}),
    "None for a default": feeding({"x": X, "b": None}),
    "lists": feeding({"x": [[[1, 2]]]}),
    "list of arrays": feeding({"x": [X[0].astype(np.float64)]}),
    "list of floats for integers": feeding({"x": [1.5]}, proto=echo([1], np.int64)),
    "strided": feeding({"x": values(2, 3, 4)[:, :, ::2]}),
    "empty": feeding({"x": values(0, 1, 2)}),
    "0-d": feeding({"x": np.array(3)}, proto=echo([], np.int64)),
    "strings": feeding({"x": np.array(["a", "é"])}, proto=echo([2], object)),
    "OrtValue in a feed": lambda ort: session(ort).run(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)}),
    "run_with_ort_values": lambda ort: [
        facts(y) for y in session(ort).run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    ],
    "bfloat16": lambda ort: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
        np.ones(2, np.uint16), 16
    ).data_type(),
    "run_async": asynchronous,
    "shared OrtValue": shared_value,
    "raw pointers": bound,
    "bound OrtValues": bound_values,
    "providers": lambda ort: session(
        ort, providers=[("CPUExecutionProvider", {"a": 1})]
    ).get_provider_options(),
    "device": lambda ort: (ort.get_device(), ort.get_available_providers()[-1], ort.__version__),
    "no profile": lambda ort: session(ort).end_profiling(),
    "enums": lambda ort: [
        {name: int(member) for name, member in kind.__members__.items()}
        for kind in (ort.GraphOptimizationLevel, ort.ExecutionMode, ort.ExecutionOrder)
    ],
}

FAILING = {
    "missing input": feeding({}),
    "missing and unknown input": feeding({"z": X}),
    "unknown input": feeding({"x": X, "z": X}),
    "unknown output": feeding({"x": X}, ["z"]),
    "one name": feeding({"x": X}, "y"),
    "wrong type": feeding({"x": X.astype(np.float64)}),
    "wrong rank": feeding({"x": X[0]}),
    "wrong size": feeding({"x": values(1, 1, 3)}),
    "bad index": feeding({"x": [9]}, proto=lookup()),
    "division by zero": feeding(
        {"x": [0]}, proto=model([node("Div", ["x", "x"], ["y"])], [port("x", [1], "i")])
    ),
    "no broadcast": feeding(
        {"x": values(2), "z": values(3)},
        proto=model([node("Add", ["x", "z"], ["y"])], [port("x", ["n"]), port("z", ["m"])]),
    ),
    "terminated": terminated,
    "no file": lambda ort: ort.InferenceSession(Path("absent.onnx")),
    "a folder": lambda ort: ort.InferenceSession(Path(__file__).parent),
    "a text file": lambda ort: ort.InferenceSession(__file__),
    "junk": lambda ort: ort.InferenceSession(b"junk"),
    "cut short": lambda ort: ort.InferenceSession(biased().SerializeToString()[:60]),
    "no bytes": lambda ort: ort.InferenceSession(b""),
    "a proto": lambda ort: ort.InferenceSession(biased()),
    "bad graph": lambda ort: session(ort, model([node("Relu", ["x", "x"], ["y"])], [port("x")])),
    "misspelt option": lambda ort: setattr(ort.SessionOptions(), "threads", 1),
    "no entry": lambda ort: ort.SessionOptions().get_session_config_entry("a"),
    "a GPU value": lambda ort: ort.OrtValue.ortvalue_from_numpy(X, "cuda"),
    "update of another size": lambda ort: ort.OrtValue.ortvalue_from_numpy(X.copy()).update_inplace(
        values(3)
    ),
    "binding an unknown input": lambda ort: session(ort).io_binding().bind_cpu_input("z", X),
    "binding an unknown output": lambda ort: bound(ort, output="z"),
    "binding a wrong shape": lambda ort: bound(ort, (2, 1, 2)),
    "no input bound": lambda ort: unbound(ort, "clear_binding_inputs"),
    "no output bound": lambda ort: unbound(ort, "clear_binding_outputs"),
}


def plain(value):
    if isinstance(value, np.ndarray):
        return "array", value.dtype, value.shape, value.flags.writeable, value.tolist()
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("case", WORKING)
def test_the_same_result(case):
    assert plain(WORKING[case](drop_in)) == plain(WORKING[case](onnxruntime))


@pytest.mark.parametrize("case", FAILING)
def test_the_same_error(case):
    seen = []
    for ort in (drop_in, onnxruntime):
        with pytest.raises(Exception) as caught:
            FAILING[case](ort)
        state = importlib.import_module(f"{ort.__name__}.capi.onnxruntime_pybind11_state")
        is_its_own = getattr(state, caught.typename, None) is caught.type
        seen.append((caught.typename, is_its_own and str(caught.value).split(" : ")[:3]))
    assert seen[0] == seen[1]


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_attributes_and_defaults(name):
    ours, theirs = getattr(drop_in, name)(), getattr(onnxruntime, name)()
    for attribute in dir(theirs):
        if not attribute.startswith("_") and not callable(default := getattr(theirs, attribute)):
            assert getattr(ours, attribute) == (int(default) if hasattr(default, "name") else default)
            setattr(ours, attribute, getattr(ours, attribute))


@pytest.mark.parametrize("name", ["InferenceSession", "IOBinding", "OrtValue"])
def test_methods_take_the_same_keywords(name):
    for method, ours in inspect.getmembers(getattr(drop_in, name), inspect.isroutine):
        if not method.startswith("_"):
            theirs = getattr(getattr(onnxruntime, name), method)
            parameters = list(inspect.signature(ours).parameters)
            assert parameters == [p for p in inspect.signature(theirs).parameters if p != "memory_info"]


@pytest.mark.zoo
@pytest.mark.parametrize("name", ["ocr-det", "ocr-rec", "silero-vad", "magika"])
def test_published_models_have_the_same_signature(name):
    ours, theirs = (ort.InferenceSession(MODELS[name].fetch()) for ort in (drop_in, onnxruntime))
    assert (signature(ours)[0], metadata(ours)) == (signature(theirs)[0], metadata(theirs))
    for mine, other in zip(ours.get_outputs(), theirs.get_outputs(), strict=True):
        # Each runtime may infer another name for a size that the file leaves open.
        numbers = [[size if isinstance(size, int) else None for size in arg.shape] for arg in (mine, other)]
        assert (mine.name, mine.type, numbers[0]) == (other.name, other.type, numbers[1])
    assert ours._model_path == theirs._model_path


def test_what_we_lack_warns_or_is_refused():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider") as caught:
        loaded = session(drop_in, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert [warning.filename for warning in caught] == [__file__]
    assert loaded.get_providers() == ["CPUExecutionProvider"]
    state = drop_in.capi.onnxruntime_pybind11_state
    with pytest.raises(state.NotImplemented, match="Fancy"):
        session(drop_in, unary("Fancy"))
    with pytest.raises(state.NotImplemented, match="add_initializer"):
        drop_in.SessionOptions().add_initializer("b", None)


def test_the_optimized_model_is_written(tmp_path):
    options = drop_in.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "simple.onnx")
    (expected,) = session(drop_in, square(), sess_options=options).run(None, {"x": values(3)})
    assert_same(
        onnxruntime.InferenceSession(tmp_path / "simple.onnx").run(None, {"x": values(3)})[0], expected
    )


def test_the_environment_turns_checks_on(monkeypatch, caplog):
    feed = {"x": np.array([300], np.float32)}
    monkeypatch.setenv("TENSORSAN_CHECK", "1")
    assert session(drop_in, square()).run(None, feed)[0] == 90000
    with pytest.raises(ts.FindingError, match=r"error\[nan\]"):
        session(drop_in, unary("Sqrt")).run(None, {"x": [-1]})
    monkeypatch.setenv("TENSORSAN_CHECK", "fp16")
    with pytest.raises(ts.FindingError, match=r"error\[overflow\]"):
        session(drop_in, square()).run(None, feed)
    monkeypatch.setenv("TENSORSAN_ON_FINDING", "log")
    assert session(drop_in, square()).run(None, feed)[0] == 90000
    assert "error[overflow]" in caplog.text
    monkeypatch.setenv("TENSORSAN_CHECK", "yes")
    with pytest.raises(ValueError, match="TENSORSAN_CHECK"):
        session(drop_in)


APPLICATION = """
    import importlib.metadata, importlib.util, multiprocessing, sys
    import onnxruntime
    import onnxruntime.capi.onnxruntime_pybind11_state as state
    from onnxruntime.capi._pybind_state import InvalidArgument
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
    import neighbour

    def work(x):
        assert InferenceSession is onnxruntime.InferenceSession and InvalidArgument is state.InvalidArgument
        assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime")
        (y,) = InferenceSession("model.onnx").run(None, {"x": [x]})
        assert "onnxruntime" not in open("/proc/self/maps").read()
        return float(y[0])

    if __name__ == "__main__":
        assert neighbour.__file__ == sys.path[0] + "/neighbour.py"
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(sys.argv[1:], work(9), pool.apply(work, (16,)))
        sys.exit(3)
"""


@pytest.fixture
def application(tmp_path):
    saved(tmp_path, unary("Sqrt"))
    script(tmp_path, "", "neighbour.py")
    return script(tmp_path, APPLICATION, "application.py")


@pytest.mark.parametrize("how", [["application.py"], ["-m", "application"]])
def test_the_launcher_runs_a_program_and_its_children_on_the_drop_in(application, how):
    result = python("-m", "tensorsan.onnxruntime", *how, "-m", "-h", cwd=application.parent)
    assert (result.returncode, result.stdout) == (3, "['-m', '-h'] 3.0 4.0\n"), result.stderr


@pytest.mark.parametrize("how", [["script.py"], ["-m", "script"]])
def test_a_launched_program_stays_main_after_its_last_line(tmp_path, how):
    text = """
        import atexit, pickle, sys

        def work(file=__file__):
            print(pickle.loads(pickle.dumps(work)) is work, file, sys.argv)

        atexit.register(work)
    """
    script(tmp_path, text)
    expected = python(*how, cwd=tmp_path).stdout
    assert expected.startswith("True")
    assert python("-m", "tensorsan.onnxruntime", *how, cwd=tmp_path).stdout == expected


def test_the_launcher_needs_no_onnxruntime(application, tmp_path_factory):
    only_numpy = tmp_path_factory.mktemp("site")
    for folder in Path(sysconfig.get_path("platlib")).glob("numpy*"):
        (only_numpy / folder.name).symlink_to(folder)
    options = {"cwd": application.parent, "PYTHONPATH": f"{PACKAGE_PATH}:{only_numpy}"}
    assert "No module named 'onnxruntime'" in python("-S", application, **options).stderr
    result = python("-S", "-m", "tensorsan.onnxruntime", application, **options)
    assert (result.returncode, result.stdout) == (3, "[] 3.0 4.0\n"), result.stderr


def test_onnxruntimes_own_tools_load_without_its_library():
    code = "import onnxruntime.quantization as q; q.quantize_dynamic; print(open('/proc/self/maps').read())"
    maps = output_of("-m", "tensorsan.onnxruntime", "-c", code)
    assert "tensorsan/_core" in maps and "onnxruntime" not in maps


@pytest.mark.parametrize("arguments", [[], ["-m"], ["-m", "absent"], ["absent.py"]])
def test_the_launcher_explains_bad_usage(arguments):
    result = python("-m", "tensorsan.onnxruntime", *arguments)
    assert result.returncode == 2 and "usage:" in result.stderr


def test_install_refuses_when_it_is_too_late():
    with pytest.raises(RuntimeError, match="already imported"):
        drop_in.install()
