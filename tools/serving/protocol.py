"""A small client of the Open Inference protocol, which shares no code with the server."""

import http.client
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tools.outputs import Array, Tensors

JSON_LENGTH = "Inference-Header-Content-Length"
DTYPES = {"BOOL": "bool", "INT32": "int32", "INT64": "int64", "FP16": "float16", "FP32": "float32"}
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}


@dataclass(frozen=True)
class Message:
    body: bytes
    headers: Mapping[str, str]


def describe(name: str, array: Array) -> dict[str, Any]:
    return {"name": name, "datatype": DATATYPES[array.dtype.name], "shape": list(array.shape)}


def infer_request(feeds: Tensors, *, binary: bool) -> Message:
    if not binary:
        inputs = [describe(name, array) | {"data": array.ravel().tolist()} for name, array in feeds.items()]
        return Message(json.dumps({"inputs": inputs}).encode(), {})
    inputs = [describe(name, a) | {"parameters": {"binary_data_size": a.nbytes}} for name, a in feeds.items()]
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    return Message(
        text + b"".join(array.tobytes() for array in feeds.values()), {JSON_LENGTH: str(len(text))}
    )


def tensors_of(entries: list[dict[str, Any]], tail: bytes) -> Tensors:
    tensors = {}
    for entry in entries:
        dtype = DTYPES[entry["datatype"]]
        if "data" in entry:
            flat = np.array(entry["data"], dtype)
        else:
            size = entry["parameters"]["binary_data_size"]
            flat, tail = np.frombuffer(tail[:size], dtype), tail[size:]
        tensors[entry["name"]] = flat.reshape(entry["shape"])
    return tensors


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes
    json_length: int

    def json(self) -> Any:
        return json.loads(self.body[: self.json_length])

    def outputs(self) -> Tensors:
        if self.status != 200:
            raise OSError(f"the server answered {self.status}: {self.body!r}")
        return tensors_of(self.json()["outputs"], self.body[self.json_length :])


class Connection(http.client.HTTPConnection):
    def __init__(self, port: int) -> None:
        super().__init__("127.0.0.1", port, timeout=120)

    def ask(self, path: str, message: Message | None = None) -> Answer:
        """A POST if there is a message, and else a GET."""
        if message is None:
            self.request("GET", path)
        else:
            self.request("POST", path, message.body, message.headers)
        response = self.getresponse()
        body = response.read()
        return Answer(response.status, body, int(response.getheader(JSON_LENGTH, len(body))))

    def infer(self, model: str, feeds: Tensors, *, binary: bool = False) -> Answer:
        return self.ask(f"/v2/models/{model}/infer", infer_request(feeds, binary=binary))
