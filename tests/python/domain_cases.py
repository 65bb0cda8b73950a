"""Many nodes of another domain in one model, and its comparison with ONNX Runtime."""

import json
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnx_builders import assert_refused, graph, node, weight

from tools.outputs import read_outputs


@dataclass
class Fed:
    """An operand that is an input of the model. With open sizes, `names` are those of its first axes."""

    value: np.ndarray
    names: tuple = ("batch",)


def by_onnxruntime(made, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(made.SerializeToString(), options)
    feeds = {
        name: value.astype(object) if value.dtype.kind == "U" else value for name, value in feeds.items()
    }
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, feeds), strict=True))


def assert_agree(actual, expected, tolerance=2e-5, context=""):
    for name, wanted in expected.items():
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(
                actual[name], wanted, tolerance, tolerance, err_msg=f"{name} {context}", strict=True
            )
        else:
            assert actual[name].tolist() == wanted.tolist(), f"{name} {context}"
            assert wanted.dtype.kind in "OU" or actual[name].dtype == wanted.dtype, f"{name} {context}"


def kernels_of(tensorsan, made, feeds):
    """The kernel of each step of a run."""
    path = tensorsan.save(made)
    trace = path.with_suffix(".json")
    result = tensorsan.raw("bench", path, *tensorsan.input_flags(feeds), "--runs=1", "--trace", trace)
    assert result.returncode == 0, result.stderr
    return [event["name"] for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]


class Cases:
    def __init__(self, domain, version=1, seed=0):
        self.domain, self.version = domain, version
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs = [], [], {}

    def normal(self, *shape, dtype=np.float32):
        return self.random.normal(size=shape).astype(dtype)

    def add(self, op, *operands, outputs=(0,), domain=None, **attributes):
        """Operands other than `Fed` ones are weights. `outputs` are the positions of the wanted results."""
        name = f"{op}{len(self.nodes)}"
        names = ["" if operand is None else f"{name}_in{i}" for i, operand in enumerate(operands)]
        for own, operand in zip(names, operands, strict=True):
            if isinstance(operand, Fed):
                self.inputs[own] = Fed(
                    operand.value, tuple(each and f"{name}_{each}" for each in operand.names)
                )
            elif own:
                self.weights.append(weight(own, operand))
        results = [f"{name}_out{i}" if i in outputs else "" for i in range(max(outputs) + 1)]
        given = {key: value for key, value in attributes.items() if value is not None}
        self.nodes.append(
            node(op, names, results, name, domain=self.domain if domain is None else domain, **given)
        )
        return self

    @property
    def feeds(self):
        return {name: fed.value for name, fed in self.inputs.items()}

    def model(self, open_sizes=False):
        ports = []
        for name, fed in self.inputs.items():
            shape = list(fed.value.shape)
            for axis, symbol in enumerate(fed.names[: len(shape)] if open_sizes else ()):
                shape[axis] = symbol or shape[axis]
            ports.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(fed.value.dtype), shape)
            )
        outputs = [name for made in self.nodes for name in made.output if name]
        imports = [helper.make_opsetid("", 17), helper.make_opsetid(self.domain, self.version)]
        return helper.make_model(
            graph(self.nodes, ports, outputs, self.weights), opset_imports=imports, ir_version=10
        )

    def assert_pass(self, tensorsan, tolerance=2e-5, expected=None):
        """On the reference and the kernels, under the sanitizer, as text IR, and as `opt` writes them."""
        fixed, flexible, feeds = self.model(), self.model(open_sizes=True), self.feeds
        expected = expected or by_onnxruntime(fixed, feeds)
        assert_agree(tensorsan.run(fixed, feeds), expected, tolerance, "(fixed sizes)")
        assert_agree(tensorsan.run(flexible, feeds, "--self-check"), expected, tolerance, "(open sizes)")
        report = tensorsan.check(flexible, feeds)
        assert not report.errors, report.text

        path, flags = tensorsan.save(flexible), tensorsan.input_flags(feeds)
        text, folder, written = (
            path.with_suffix(".ir"),
            path.with_suffix(".out"),
            path.with_suffix(".opt.onnx"),
        )
        text.write_text(tensorsan.raw("inspect", path, "--ir").stdout)
        result = tensorsan.raw("run", text, *flags, "-o", folder, "--reference")
        assert result.returncode == 0, result.stderr
        assert_agree(read_outputs(folder, list(expected)), expected, tolerance, "(text IR, reference)")

        result = tensorsan.raw("opt", path, *flags, "-o", written)
        assert result.returncode == 0, result.stderr
        onnx.checker.check_model(written, full_check=True)
        assert_agree(by_onnxruntime(onnx.load(written), feeds), expected, tolerance, "(after opt)")

    def assert_refused(self, tensorsan, *phrases):
        result = tensorsan.raw(
            "run", tensorsan.save(self.model()), *tensorsan.input_flags(self.feeds), timeout=20
        )
        assert_refused(result, self.nodes[-1].name, *phrases)
