"""Real models are proven fit for batches, and each request gets what ONNX Runtime gives for it alone."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from served_models import write
from test_zoo import on_models

from tools.outputs import mismatches, read_npz
from tools.peers import load_onnxruntime

pytestmark = pytest.mark.zoo


@on_models("ocr-det", "ocr-rec", "magika", "minilm", "bert-base", "distilgpt2")
def test_a_batch_gives_each_request_its_own_answer(tensorsan, tmp_path, model):
    path, feeds = model.fetch(), read_npz(model.inputs("medium"))
    rows = len(next(iter(feeds.values())))
    requests = [{name: array[row : row + 1] for name, array in feeds.items()} for row in range(rows)]
    write(
        tmp_path / "m/config.pbtxt",
        f"max_batch_size: {rows} dynamic_batching {{ max_queue_delay_microseconds: 60000000 }}",
    )
    (tmp_path / "m/1").symlink_to(path.parent)
    with tensorsan.serve(tmp_path) as server, ThreadPoolExecutor(rows) as pool:
        assert "not proven" not in server.log()
        answers = list(pool.map(lambda request: server.connect().infer("m", request, binary=True), requests))
        assert b'batch_requests_count{model="m",version="1"} 1\n' in server.connect().ask("/metrics").body
    for request, answer in zip(requests, answers, strict=True):
        assert mismatches(answer.outputs(), load_onnxruntime(path, request)()) == []
