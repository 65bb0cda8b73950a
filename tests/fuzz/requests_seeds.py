"""What a server reads, each behind its letter in requests.cc."""

import json

DATA = {
    "BOOL": [[True, False], [1, 0]],
    "UINT8": [0, 1, 2.0, 255],
    "INT16": [[-32768, 1], [2, 3]],
    "INT64": [-(2**63), 2**63 - 1, 0, 1],
    "UINT64": [2**64 - 1, 0, 1, 2],
    "FP16": [65504, 6e-8, -0.0, float("nan")],
    "BF16": [1, 3e38, 0.1, float("-inf")],
    "FP32": [[0.1, 1e-45], [3.4e38, 1234.5]],
    "FP64": [0.1, 1e308, 5e-324, float("inf")],
    "BYTES": ["", 'a"\\\n', "é\U0001f600", "\0"],
}

BINARY = {"BOOL": b"\1\0", "FP32": b"\0\0\x80\x3f\xcd\xcc\xcc\x3d", "BYTES": b"\1\0\0\0a\2\0\0\0\xff\0"}

CONFIG = rb"""# A comment.
name: "a" 'b\'' max_batch_size: 0x10; default_model_filename: "m.onnx"
input [ { name: "x" dims: [ -1, 3 ] }, { reshap: { shape: [] } } ]
dynamic_batching { max_queue_delay_microseconds: 100 default_queue_policy < max_queue_size: 010 > }
instance_group [{ count: 2 kind: KIND_CPU }]
parameters { key: "TF_SIGNATURE_DEF" value: { string_value: "s" } }
"""

STREAMS = [
    b"GET /v2 HTTP/1.0\r\nConnection: keep-alive\r\nA: b\r\n c\r\n\r\nGET / HTTP/1.1\r\n\r\n",
    b"POST /a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 3\r\n\r\nabc\r\nGET / HTTP/1.1\r\n\r\n",
    b'POST /b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x="y"\r\nde\r\n1\r\nf\r\n0\r\nT: 1\r\n\r\n',
]


def seeds():
    extras = {
        "id": "7",
        "parameters": {"binary_data_output": True, "timeout": 5, "sequence_id": 0, "other": [{}, None]},
        "outputs": [{"name": "z", "parameters": {"binary_data": False, "classification": 0}}],
    }
    for datatype, data in DATA.items():
        request = {"inputs": [{"name": datatype, "datatype": datatype, "shape": [2, 2], "data": data}]}
        yield b"j" + json.dumps(request).encode()
        yield b"j" + json.dumps(request | extras, sort_keys=True).encode()
    for datatype, data in BINARY.items():
        tensor = {"name": datatype, "datatype": datatype, "shape": [2]}
        request = {"inputs": [tensor | {"parameters": {"binary_data_size": len(data)}}]}
        yield b"j" + json.dumps(request).encode() + b"\0" + data
    for policy in (b"all {}", b"latest { num_versions: 2 }", b"specific { versions: [1, 3] }"):
        yield b"c" + CONFIG + b"version_policy { " + policy + b" }"
    for stream in STREAMS:
        yield b"h" + stream
