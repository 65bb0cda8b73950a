"""LiteRT and TensorFlow behind the interface of a tensorsan session."""

import importlib
from pathlib import Path

from tools.outputs import Tensors


class LiteRuntime:
    """With XNNPACK, which is its default. Tensors go by the signature's names, if the file has one."""

    def __init__(
        self, path: Path, threads: int = 1, signature: str | None = None, *, xnnpack: bool = True
    ) -> None:
        litert = importlib.import_module("ai_edge_litert.interpreter")
        kernels = (
            litert.OpResolverType.AUTO if xnnpack else litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        )
        self._interpreter = litert.Interpreter(
            str(path), num_threads=threads, experimental_op_resolver_type=kernels
        )
        self._runner = None
        if self._interpreter.get_signature_list():
            self._runner = self._interpreter.get_signature_runner(signature)
        else:
            self._interpreter.allocate_tensors()
            self._inputs = {port["name"]: port["index"] for port in self._interpreter.get_input_details()}
            self._outputs = {port["name"]: port["index"] for port in self._interpreter.get_output_details()}

    def run(self, feeds: Tensors) -> Tensors:
        if self._runner is not None:
            return dict(self._runner(**feeds))
        for name, index in self._inputs.items():
            self._interpreter.set_tensor(index, feeds[name])
        self._interpreter.invoke()
        return {name: self._interpreter.get_tensor(index) for name, index in self._outputs.items()}


class TensorFlow:
    """A SavedModel's signature in a graph session, as TensorFlow Serving runs it."""

    def __init__(self, path: Path, threads: int = 1, signature: str = "serving_default") -> None:
        tf = importlib.import_module("tensorflow")
        v1 = tf.compat.v1
        pools = v1.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads)
        self._session = v1.Session(graph=tf.Graph(), config=pools)
        with self._session.graph.as_default():
            ports = v1.saved_model.load(self._session, ["serve"], str(path)).signature_def[signature]
        self._inputs, self._outputs = list(ports.inputs), list(ports.outputs)
        self._call = self._session.make_callable(
            [ports.outputs[name].name for name in self._outputs],
            [ports.inputs[name].name for name in self._inputs],
        )

    def run(self, feeds: Tensors) -> Tensors:
        return dict(zip(self._outputs, self._call(*(feeds[name] for name in self._inputs)), strict=True))
