"""ONNX Runtime behind FastAPI, made quick: uvloop, httptools, orjson, no validation and no access log."""

import socket
import sys

import onnxruntime
import orjson
import uvicorn
from fastapi import FastAPI, Request, Response

from tools.serving.protocol import JSON_LENGTH, describe, tensors_of


def application(model: str, threads: int) -> FastAPI:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    async def infer(name: str, request: Request) -> Response:
        body = await request.body()
        length = int(request.headers.get(JSON_LENGTH, len(body)))
        asked = orjson.loads(body[:length])
        results = session.run(None, tensors_of(asked["inputs"], body[length:]))
        binary = asked.get("parameters", {}).get("binary_data_output", False)
        outputs = [
            describe(output, array)
            | ({"parameters": {"binary_data_size": array.nbytes}} if binary else {"data": array.ravel()})
            for output, array in zip(names, results, strict=True)
        ]
        text = orjson.dumps({"model_name": name, "outputs": outputs}, option=orjson.OPT_SERIALIZE_NUMPY)
        if not binary:
            return Response(text, media_type="application/json")
        return Response(b"".join([text, *results]), headers={JSON_LENGTH: str(len(text))})

    app = FastAPI()
    app.post("/v2/models/{name}/infer")(infer)
    return app


def main() -> None:
    app = application(sys.argv[1], int(sys.argv[2]))
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"serving on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    config = uvicorn.Config(app, loop="uvloop", http="httptools", log_level="warning", timeout_keep_alive=600)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
