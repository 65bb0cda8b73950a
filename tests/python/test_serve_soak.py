"""64 connections send valid, faulty and malformed requests for a time. Every answer is verified."""

import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from served_models import embedded, embedder, write

from tools.serving.protocol import JSON_LENGTH, Message, infer_request

CONNECTIONS = 64
PATH = "/v2/models/m/infer"
START = f"POST {PATH} HTTP/1.1\r\n".encode()
BROKEN_HTTP = [
    (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
    (START + b"Content-Length: -1\r\n\r\n", 400),
    (START + b"Content-Length: 99999999999\r\n\r\n", 413),
    (START + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
    (START + b"Padding: " + b"a" * 20_000 + b"\r\n\r\n", 431),
    (START + b"Content-Length: 5000\r\n\r\n" + b"[" * 4000, None),  # The client leaves halfway.
]


def send_broken_http(port, random):
    content, status = BROKEN_HTTP[random.integers(len(BROKEN_HTTP))]
    with socket.create_connection(("127.0.0.1", port), timeout=120) as raw, raw.makefile("rb") as reader:
        raw.sendall(content)
        assert status is None or reader.readline().startswith(b"HTTP/1.1 %d " % status)


def damaged(message, random):
    choice = random.integers(4)
    if choice == 0:
        return Message(message.body[: random.integers(len(message.body))], message.headers)
    if choice == 1:
        return Message(message.body, {JSON_LENGTH: str(len(message.body) + 1)})
    old, new = (b'"INT64"', b'"FP128"') if choice == 2 else (b'"shape": [', b'"shape":[9')
    return Message(message.body.replace(old, new), message.headers)


def converse(server, seed, end, checks):
    random, client, counts = np.random.default_rng(seed), server.connect(), Counter()
    client.connect()
    client.auto_open = 0  # A connection that the server drops is a failure.
    while time.monotonic() < end or counts["valid"] < 2:
        rows, length = random.integers(1, 4), random.choice([3, 20, 100])
        gain = random.integers(1000, size=(rows, 1)).astype(np.float32) ** 2
        feeds = {"ids": random.integers(50, size=(rows, length)), "gain": gain}
        kind = random.choice(["valid", "index", "nan", "body", "http"], p=[0.84, 0.01, 0.01, 0.1, 0.04])
        counts[str(kind)] += 1
        if kind == "http":
            send_broken_http(server.port, random)
            continue
        feeds["ids"][-1, -1] += 50 * (kind == "index")
        feeds["gain"][-1] = -1 if kind == "nan" else feeds["gain"][-1]
        message = infer_request(feeds, binary=random.random() < 0.5)
        answer = client.ask(PATH, damaged(message, random) if kind == "body" else message)
        if kind in ("index", "body"):
            assert answer.status == 400
            assert ("'lookup'" in answer.json()["error"]) == (kind == "index")
            continue
        outputs = answer.outputs()
        for name, expected in embedded(feeds).items():
            assert np.array_equal(outputs[name], expected, equal_nan=True)
        assert (b'"finding_node":"root"' in answer.body[:200]) == (checks and kind == "nan")
    return counts


def soak(tensorsan, folder, seconds, *, checks):
    """Gives the server's resident memory in each twelfth of the time, and how many batches it reran."""
    write(folder / "m/1/model.onnx", embedder())
    # These clients are too slow to fill a queue, so batches need a delay.
    write(folder / "m/config.pbtxt", "dynamic_batching { max_queue_delay_microseconds: 10000 }")
    flags = ["--check", "--repro", folder / "repros"] if checks else []
    with tensorsan.serve(folder, *flags) as server, ThreadPoolExecutor(CONNECTIONS) as pool:
        start, memory = time.monotonic(), []
        talks = [pool.submit(converse, server, seed, start + seconds, checks) for seed in range(CONNECTIONS)]
        for step in range(1, 13):
            time.sleep(max(0, start + seconds * step / 12 - time.monotonic()))
            memory.append(server.resident_bytes())
        counts = sum((talk.result() for talk in talks), Counter())
        lines = server.connect().ask("/metrics").body.decode().splitlines()
    metrics = {line.rpartition(" ")[0]: float(line.split()[-1]) for line in lines if line[0] != "#"}
    model = 'model="m",version="1"'
    assert metrics[f'tensorsan_requests_total{{{model},code="200"}}'] == counts["valid"] + counts["nan"]
    nans = metrics.get(f'tensorsan_findings_total{{{model},node="root",kind="nan",severity="error"}}', 0)
    assert nans == (counts["nan"] if checks else 0)
    runs, rerun = (
        metrics[f"tensorsan_{name}{{{model}}}"] for name in ("batch_requests_count", "batches_rerun_total")
    )
    print(
        f"{dict(counts)}, {runs:.0f} runs, {rerun:.0f} batches rerun, KiB: {[size >> 10 for size in memory]}"
    )
    return memory, rerun


def test_a_short_soak(tensorsan, tmp_path):
    soak(tensorsan, tmp_path, 2, checks=True)


@pytest.mark.heavy
@pytest.mark.parametrize("checks", [False, True])
def test_memory_is_flat_over_a_minutes_soak(tensorsan, tmp_path, checks):
    memory, rerun = soak(tensorsan, tmp_path, 60, checks=checks)
    assert rerun > 0
    # It rises in a few steps of about 1 MiB, at no fixed times, and then stays level.
    assert max(memory[6:]) <= max(memory[:6]) + (2 << 20)
