"""Models past the 2 GiB that one protobuf message can hold."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tools.benchmark import scale_models
from tools.outputs import relative_error
from tools.peers import onnxruntime_session

pytestmark = pytest.mark.heavy


def many_matrices(path):
    scale_models.write("weights", 2100, path)
    return {"x": np.random.default_rng(0).normal(size=(1, scale_models.WIDTH)).astype(np.float32)}


def one_table(path):
    """Its file is a hole but for the rows that are looked up, some of which lie past 2^31 bytes."""
    rows, width = 2**19 + 2**14, 1024
    ids = np.int64([0, 2**19 - 1, 2**19, rows - 1])
    random = np.random.default_rng(0)
    with path.with_name("table.bin").open("wb") as file:
        for row in ids:
            file.seek(row * width * 4)
            file.write(random.normal(size=width).astype("<f4").tobytes())
    table = TensorProto(name="table", data_type=TensorProto.FLOAT, dims=[rows, width])
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "x"], ["y"])],
        "lookup",
        [helper.make_tensor_value_info("x", TensorProto.INT64, ["n"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", width])],
        [table],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    path.write_bytes(model.SerializeToString())
    return {"x": ids}


def by_onnxruntime(path, feeds):
    return onnxruntime_session(path, quick=True).run(None, feeds)[0]


@pytest.fixture
def folder(tmp_path):
    """pytest would keep these gigabytes for several sessions."""
    (tmp_path / "large/source").mkdir(parents=True)
    yield tmp_path / "large"
    shutil.rmtree(tmp_path / "large")


@pytest.mark.parametrize("write", [many_matrices, one_table])
def test_it_loads_runs_and_is_written_back(tensorsan, folder, write):
    source, written = folder / "source/model.onnx", folder / "written.onnx"
    feeds = write(source)
    expected = by_onnxruntime(source, feeds)
    assert np.abs(expected).max() > 0.01
    assert relative_error(tensorsan.run(source, feeds)["y"], expected) < 1e-3

    result = tensorsan.raw("opt", source, *tensorsan.input_flags(feeds), "-o", written)
    assert result.returncode == 0, result.stderr
    shutil.rmtree(source.parent)
    assert sorted(path.name for path in folder.iterdir()) == ["written.onnx", "written.onnx.data"]
    assert (folder / "written.onnx.data").stat().st_size > 2**31
    onnx.checker.check_model(written)
    np.testing.assert_array_equal(by_onnxruntime(written, feeds), expected)
    assert relative_error(tensorsan.run(written, feeds)["y"], expected) < 1e-3
