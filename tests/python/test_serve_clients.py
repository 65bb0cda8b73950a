"""Triton's own HTTP client, and Prometheus's parser, against `tensorsan serve`."""

import ml_dtypes
import numpy as np
import pytest
from onnx_builders import assert_same, echo
from served_models import embedded, embedder, write

pytestmark = pytest.mark.heavy

REASON = "needs the environment of scripts/test-serving.sh"
FEEDS = {"ids": np.int64([[1, 2, 3], [4, 5, 49]]), "gain": np.float32([[4], [9]])}


@pytest.fixture
def triton():
    return pytest.importorskip("tritonclient.http", reason=REASON)


@pytest.fixture
def server(triton, tensorsan, tmp_path):
    write(tmp_path / "embed/3/model.onnx", embedder())
    with tensorsan.serve(tmp_path, "--check", "--repro-quota", 0, "--max-body", "1M") as server:
        yield server


@pytest.fixture
def client(triton, server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}", concurrency=8) as client:
        yield client


def inputs_of(triton, feeds, *, binary=True):
    from tritonclient.utils import np_to_triton_dtype

    return [
        triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, binary
        )
        for name, array in feeds.items()
    ]


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert [
        client.is_model_ready(*which) for which in (["embed"], ["embed", "3"], ["embed", "1"], ["x"])
    ] == [True, True, False, False]
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("embed", "3") == {
        "name": "embed",
        "versions": ["3"],
        "platform": "onnx_onnxv1",
        "inputs": [
            {"name": "ids", "datatype": "INT64", "shape": [-1, -1]},
            {"name": "gain", "datatype": "FP32", "shape": [-1, 1]},
        ],
        "outputs": [
            {"name": "hidden", "datatype": "FP32", "shape": [-1, -1, 16]},
            {"name": "root", "datatype": "FP32", "shape": [-1, 1]},
        ],
    }
    assert client.get_model_config("embed")["input"][0]["data_type"] == "TYPE_INT64"
    assert client.get_model_repository_index() == [{"name": "embed", "version": "3", "state": "READY"}]


def test_requested_outputs_in_mixed_forms(triton, client):
    inputs = [
        *inputs_of(triton, {"gain": FEEDS["gain"]}, binary=False),
        *inputs_of(triton, {"ids": FEEDS["ids"]}),
    ]
    outputs = [triton.InferRequestedOutput("root", binary_data=False), triton.InferRequestedOutput("hidden")]
    result = client.infer(
        "embed", inputs, "3", outputs, request_id='é"1', priority=1, response_compression_algorithm="gzip"
    )
    assert result.get_response()["id"] == 'é"1'
    assert result.get_output("root")["data"] == [2, 3]
    assert_same(result.as_numpy("hidden"), embedded(FEEDS)["hidden"])
    assert client.infer("embed", inputs, outputs=outputs[:1]).as_numpy("hidden") is None


def test_concurrent_requests(triton, client):
    feeds = [FEEDS | {"ids": (FEEDS["ids"] + shift) % 50} for shift in range(40)]
    pending = [client.async_infer("embed", inputs_of(triton, feed)) for feed in feeds]
    for feed, request in zip(feeds, pending, strict=True):
        assert_same(request.get_result().as_numpy("hidden"), embedded(feed)["hidden"])


def test_every_datatype_comes_back_exactly(triton, tensorsan, tmp_path):
    arrays = [np.array([True, False]), np.array([b"", 'é"\\\n\U0001f600'.encode(), b"a\0b"], object)]
    for dtype in (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64):
        arrays.append(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max - 1], dtype))
    for dtype in (np.float16, np.float32, np.float64, ml_dtypes.bfloat16):
        limits = ml_dtypes.finfo(dtype)
        arrays.append(np.array([0.1, -0.0, limits.max, limits.smallest_subnormal, np.nan, -np.inf], dtype))
    for array in arrays:
        write(tmp_path / f"{array.dtype.name}.onnx", echo(["n"], array.dtype))
    with (
        tensorsan.serve(tmp_path) as server,
        triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client,
    ):
        for array in [*arrays, arrays[1][:0], arrays[2][:0]]:
            for binary_in, binary_out in np.ndindex(2, 2):
                inputs = inputs_of(
                    triton, {"x": array}, binary=binary_in or array.dtype == ml_dtypes.bfloat16
                )
                outputs = [triton.InferRequestedOutput("y", binary_data=bool(binary_out))]
                echoed = client.infer(array.dtype.name, inputs, outputs=outputs).as_numpy("y")
                if array.dtype == object:
                    assert [text if binary_out else text.encode() for text in echoed] == list(array)
                else:
                    assert (echoed.dtype, echoed.tobytes()) == (array.dtype, array.tobytes())


def test_errors_name_their_cause(triton, client):
    def infer(feeds=FEEDS, model="embed", **options):
        return lambda: client.infer(model, inputs_of(triton, feeds), **options)

    shared = triton.InferInput("ids", [1, 1], "INT64").set_shared_memory("region", 8)
    cases = [
        (infer(model="absent"), 404, "no model 'absent'"),
        (infer(model_version="1"), 404, "no version '1'"),
        (infer({"ids": FEEDS["ids"]}), 400, "'gain' is missing"),
        (infer(FEEDS | {"mask": FEEDS["ids"]}), 400, "no input 'mask'; it has 'ids', 'gain'"),
        (infer(FEEDS | {"ids": np.int32([[1]])}), 400, "must be INT64, not 'INT32'"),
        (infer(FEEDS | {"ids": np.int64([1])}), 400, "must be [-1, -1], not [1]"),
        (infer(FEEDS | {"ids": np.int64([[1], [50]])}), 400, "out-of-bounds at node 'lookup'"),
        (infer(FEEDS | {"ids": np.zeros((2, 1 << 20), np.int64)}), 413, "--max-body"),
        (infer(outputs=[triton.InferRequestedOutput("logits")]), 400, "no output 'logits'"),
        (infer(outputs=[triton.InferRequestedOutput("root", class_count=1)]), 400, "classification"),
        (infer(sequence_id=1, sequence_start=True), 400, "sequence"),
        (infer(request_compression_algorithm="gzip"), 415, "without compression"),
        (lambda: client.infer("embed", [shared]), 400, "shared memory"),
        (client.get_system_shared_memory_status, 501, "shared memory"),
        (client.get_inference_statistics, 501, "/metrics"),
        (lambda: client.load_model("embed"), 501, "restart"),
    ]
    for call, status, phrase in cases:
        with pytest.raises(triton.InferenceServerException) as caught:
            call()
        assert (caught.value.status(), phrase in caught.value.message()) == (str(status), True), caught.value
        assert_same(infer()().as_numpy("root"), np.float32([[2], [3]]))


def test_prometheus_reads_the_metrics(tensorsan, tmp_path):
    parser = pytest.importorskip("prometheus_client.parser", reason=REASON)
    proto = embedder()
    proto.graph.node[2].name = 'a"},b\\'
    with tensorsan.serve(write(tmp_path / "m.onnx", proto), "--check", "--repro-quota", 0) as server:
        connection = server.connect()
        connection.infer("m", FEEDS | {"gain": -FEEDS["gain"]})
        text = connection.ask("/metrics").body.decode()
    families = {family.name: family for family in parser.text_string_to_metric_families(text)}
    [finding] = families["tensorsan_findings"].samples
    assert (finding.labels["node"], finding.value) == ('a"},b\\', 1)
    assert families["tensorsan_run_seconds"].type == "histogram"
    assert families["tensorsan_run_seconds"].samples[-1].value == 1
