"""`tensorsan serve` as a process: folders, routes, signals and repros. tests/serve has the rest."""

import os
import shlex
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow_builders
from onnx import TensorProto, helper
from onnx_builders import assert_refused, assert_same, echo, model, node, port, weight
from served_models import embedded, embedder, scaled, write

from tools.serving.protocol import Message, infer_request

X = {"x": np.float32([[1, 2]])}


def await_true(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_triton_repository_follows_its_version_policies(tensorsan, tmp_path):
    policies = {
        "newest": "",
        "every": "version_policy { all {} }",
        "two": "version_policy { latest { num_versions: 2 } }",
    }
    policies["first"] = "version_policy { specific { versions: 1 } }"
    for name, policy in policies.items():
        write(tmp_path / name / "config.pbtxt", f'name: "{name}"\r\nmax_batch_size: 4\r\n{policy}')
        for version in (1, 2, 10):
            write(tmp_path / name / str(version) / "model.onnx", scaled(version))
    with tensorsan.serve(tmp_path) as server:
        client = server.connect()
        versions = {name: client.ask(f"/v2/models/{name}").json()["versions"] for name in policies}
        assert versions == {"newest": ["10"], "every": ["1", "2", "10"], "two": ["2", "10"], "first": ["1"]}
        for name, factor in (("every", 10), ("every/versions/2", 2), ("first", 1)):
            assert_same(client.infer(name, X).outputs()["y"], X["x"] * factor)
        assert client.infer("newest/versions/2", X).status == 404
        config = client.ask("/v2/models/two/config").json()
        assert (config["max_batch_size"], config["input"][0]["dims"]) == (4, [2])


def test_a_folder_of_versions_is_one_model(tensorsan, tmp_path):
    for version in (1, 2):
        write(tmp_path / f"m/{version}/model.onnx", scaled(version))
    with tensorsan.serve(tmp_path / "m") as server:
        assert_same(server.connect().infer("m", X).outputs()["y"], X["x"] * 2)


def test_a_plain_folder_is_served_past_its_broken_models(tensorsan, tmp_path):
    odd = 'a "b"\n%é'
    good = write(tmp_path / f"{odd}.onnx", scaled(3))
    write(tmp_path / "README.md", "notes")
    write(tmp_path / "cut.onnx", good.read_bytes()[:40])
    write(tmp_path / "typo/1/model.onnx", scaled(1))
    write(tmp_path / "typo/config.pbtxt", "\nmax_batch_size 8")
    listed = helper.make_tensor_sequence_value_info("x", TensorProto.FLOAT, None)
    write(tmp_path / "lists/model.onnx", model([node("SequenceLength", ["x"], ["y"])], [listed]))
    with tensorsan.serve(tmp_path) as server:
        good.write_bytes(b"")  # A deployment overwrites it.
        client = server.connect()
        answer = client.infer("a%20%22b%22%0A%25%C3%A9", X, binary=True)
        assert answer.json()["model_name"] == odd
        assert_same(answer.outputs()["y"], X["x"] * 3)
        index = {row["name"]: row for row in client.ask("/v2/repository/index", Message(b"", {})).json()}
        assert [name for name, row in index.items() if row["state"] == "READY"] == [odd]
        for name, cause in (("cut", "cut.onnx"), ("typo", "config.pbtxt: line 2"), ("lists", "sequence of")):
            assert cause in index[name]["reason"]
            assert cause in server.log()
            refusal = client.infer(name, X)
            assert (refusal.status, cause in refusal.json()["error"]) == (503, True)
        assert [client.ask(f"/v2/health/{probe}").status for probe in ("live", "ready")] == [200, 503]


def test_what_cannot_be_served_is_refused_at_once(tensorsan, tmp_path):
    assert_refused(tensorsan.raw("serve", tmp_path / "absent", "--port=0"), "cannot read the folder")
    assert_refused(tensorsan.raw("serve", tmp_path, "--port=0"), "holds no model")
    write(tmp_path / "a.onnx", b"\xff")
    assert_refused(tensorsan.raw("serve", tmp_path, "--port=0"), "a.onnx", "no model in")
    write(tmp_path / "a/1/model.onnx", echo())
    assert_refused(tensorsan.raw("serve", tmp_path, "--port=0"), "would both be the model 'a'")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_refused(tensorsan.raw("serve", tmp_path, "--port", taken.getsockname()[1]), "cannot listen")
    checked = tensorsan.raw("serve", tmp_path / "a", "--port=0", "--check", "--repro", tmp_path / "a.onnx/r")
    assert_refused(checked, "a.onnx is not a folder", "--repro-quota 0")


def test_an_empty_tensor_cannot_ask_for_a_huge_result(tensorsan, tmp_path):
    total = node("ReduceSum", ["x", "axes"], ["y"])
    write(
        tmp_path / "m.onnx", model([total], [port("x", ["n", "m"])], weights=[weight("axes", np.int64([1]))])
    )
    with tensorsan.serve(tmp_path) as server:
        client = server.connect()
        for binary in (False, True):
            few, many = ({"x": np.zeros((rows, 0), np.float32)} for rows in (3, 1 << 21))
            assert_same(client.infer("m", few, binary=binary).outputs()["y"], np.zeros((3, 1), np.float32))
            refusal = client.infer("m", many, binary=binary)
            assert (refusal.status, "it has no elements" in refusal.json()["error"]) == (400, True)


def test_an_idle_connection_makes_room_only_for_a_waiting_client(tensorsan, tmp_path):
    write(tmp_path / "m.onnx", scaled(2))
    with tensorsan.serve(tmp_path, "--max-connections", 2, "--timeout", 0.3) as server:
        forgotten, kept = server.connect(), server.connect()
        for pause in (0.5, 0):
            assert [client.ask("/v2").status for client in (forgotten, kept)] == [200, 200]
            time.sleep(pause)
        assert server.connect().ask("/v2").status == 200
        assert forgotten.sock.recv(1) == b""
        assert kept.ask("/v2").status == 200


def test_batches_that_only_the_configuration_allows_are_pointed_out(tensorsan, tmp_path):
    mixing = model([node("Softmax", ["x"], ["y"], name="across", axis=0)], [port("x", ["n", 2])])
    for name, proto in (("mixing", mixing), ("sound", scaled(2))):
        write(tmp_path / name / "1/model.onnx", proto)
        write(tmp_path / name / "config.pbtxt", "max_batch_size: 4 dynamic_batching {}")
    with tensorsan.serve(tmp_path) as server:
        [warning] = [line for line in server.log().splitlines() if "not proven safe" in line]
        assert "'mixing'" in warning
        assert "'across'" in warning


def test_a_bad_request_spoils_no_other_on_devices(tensorsan, tmp_path):
    write(tmp_path / "m/1/model.onnx", embedder())
    write(
        tmp_path / "m/config.pbtxt",
        "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 60000000 }",
    )
    cores = sorted(os.sched_getaffinity(0))
    devices = ",".join(map(str, cores[:2]))
    with tensorsan.serve(tmp_path, "--devices", devices, "--check", "--repro-quota", 0) as server:
        for tokens in ([1, 2, 3, 4], [5, 50, 6, 7]):
            feeds = [{"ids": np.int64([[token]]), "gain": np.float32([[token**2]])} for token in tokens]
            with ThreadPoolExecutor(len(feeds)) as pool:
                answers = list(pool.map(lambda feed: server.connect().infer("m", feed), feeds))
            assert [answer.status for answer in answers] == [200 if token < 50 else 400 for token in tokens]
            for feed, answer in zip(feeds, answers, strict=True):
                if answer.status == 200:
                    assert_same(answer.outputs()["hidden"], embedded(feed)["hidden"])
        assert b'batches_rerun_total{model="m",version="1"} 1\n' in server.connect().ask("/metrics").body
    assert_refused(
        tensorsan.raw("serve", tmp_path, "--port=0", "--devices", f"{cores[0]}:0.1K"), "cannot place"
    )


def test_inputs_that_serve_all_rows_must_be_equal_within_a_batch(tensorsan, tmp_path):
    inputs = [port("x", ["n", 2]), port("k", [])]
    write(
        tmp_path / "m/1/model.onnx",
        model([node("Mul", ["x", "k"], ["y"])], inputs, weights=[weight("k", np.float32(7))]),
    )
    write(
        tmp_path / "m/config.pbtxt",
        "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 60000000 }",
    )
    factors = [2, 3, None, 3, None, 2]
    with tensorsan.serve(tmp_path) as server:
        clients = [server.connect() for _ in factors]
        for client, k in zip(clients, factors, strict=True):
            message = infer_request(X | ({"k": np.array(k, np.float32)} if k else {}), binary=False)
            client.request("POST", "/v2/models/m/infer", message.body)
        for client, k in zip(clients, factors, strict=True):
            assert f'"data":[{k or 7}.0,'.encode() in client.getresponse().read()
        assert b'batch_requests_count{model="m",version="1"} 3\n' in clients[0].ask("/metrics").body


def test_sigterm_lets_a_waiting_request_finish(tensorsan, tmp_path):
    write(tmp_path / "m/1/model.onnx", scaled(2))
    write(tmp_path / "m/config.pbtxt", "dynamic_batching { max_queue_delay_microseconds: 600000000 }")
    with tensorsan.serve(tmp_path, "--timeout", 600) as server:
        client, watcher = server.connect(), server.connect()
        client.request("POST", "/v2/models/m/infer", infer_request(X, binary=False).body)
        await_true(lambda: b'queue_length{model="m",version="1"} 1' in watcher.ask("/metrics").body)
        server.process.send_signal(signal.SIGTERM)
        assert b"[2.0,4.0]" in client.getresponse().read()
        assert server.process.wait(120) == 0


def test_a_failing_request_becomes_a_repro_that_outlasts_a_restart(tensorsan, tmp_path):
    path, repros = write(tmp_path / "models/m.onnx", embedder()), tmp_path / "repros"
    feeds = {"ids": np.int64([[1], [2]]), "gain": np.float32([[4], [-1]])}
    for result in ("shrunk", "known"):
        with tensorsan.serve(path.parent, "--check", "--repro", repros) as server:
            client = server.connect()
            assert client.infer("m", feeds).json()["parameters"]["finding_node"] == "root"
            await_true(lambda c=client, r=result: f'result="{r}"'.encode() in c.ask("/metrics").body)
        assert "error[nan]" in server.log()
        if result == "shrunk":
            command = shlex.split(server.log().partition("there, run: ")[2].splitlines()[0])
    [folder] = repros.iterdir()
    assert tensorsan.raw(*command[1:], cwd=folder).returncode == 1
    assert_same(np.load(folder / "case/gain.npy"), feeds["gain"])
    assert tensorsan.check(path, None, "--data", folder / "case").errors[0]["node"] == "root"


def test_all_clients_share_the_state_of_a_saved_model(tensorsan, tmp_path):
    for place in ("plain", "triton/1/model.savedmodel", "peek/1"):
        tensorflow_builders.written(tmp_path / place, tensorflow_builders.counter())
    write(
        tmp_path / "peek/config.pbtxt",
        'parameters { key: "TF_SIGNATURE_DEF" value { string_value: "peek" } }',
    )
    one = {"x": np.array(1, np.float32)}
    with tensorsan.serve(tmp_path) as server:
        for name in ("plain", "triton"):
            assert [server.connect().infer(name, one).outputs()["y"][0] for _ in range(2)] == [6, 7]
            assert [
                tensor["name"] for tensor in server.connect().ask(f"/v2/models/{name}").json()["inputs"]
            ] == ["x"]
        assert server.connect().infer("peek", {}).outputs() == {"total": 5}
        assert "it keeps state" in server.log()
