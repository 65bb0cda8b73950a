"""Small models, and the checks that the tests of the file formats share."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

node = helper.make_node


def values(*shape, seed=0):
    """Quarters, which every float type and a short decimal hold exactly."""
    return (np.random.default_rng(seed).integers(-12, 13, shape) / 4).astype(np.float32)


def port(name, shape=None, dtype=np.float32):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def weight(name, array):
    return numpy_helper.from_array(np.asarray(array), name)


def graph(nodes, inputs=(), outputs=("y",), weights=()):
    """An output may be just a name."""
    outputs = [helper.make_empty_tensor_value_info(o) if isinstance(o, str) else o for o in outputs]
    return helper.make_graph(nodes, "graph", list(inputs), outputs, list(weights))


def imports(opset=18):
    return [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]


def model(nodes, inputs=(), outputs=("y",), weights=(), *, opset=18, ir=10, functions=()):
    main = graph(nodes, inputs, outputs, weights)
    return helper.make_model(main, opset_imports=imports(opset), ir_version=ir, functions=functions)


def function(name, nodes, inputs=("x",), outputs=("y",), opset=18, **options):
    return helper.make_function("local", name, inputs, outputs, nodes, imports(opset), **options)


def call(function_name, inputs=("x",), outputs=("y",), **attributes):
    return node(function_name, inputs, outputs, domain="local", **attributes)


def referring(target, name, reference, kind):
    """The node, with one more attribute, whose value its function's caller gives."""
    target.attribute.append(onnx.AttributeProto(name=name, ref_attr_name=reference, type=kind))
    return target


def echo(shape=None, dtype=np.float32):
    """A model whose output y is its input x."""
    return model([node("Identity", ["x"], ["y"])], [port("x", shape, dtype)])


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def assert_refused(result, *phrases):
    """The program must exit with 2, give a remedy and use each phrase."""
    assert result.returncode == 2, result.stdout + result.stderr
    for phrase in ("help: ", *phrases):
        assert phrase in result.stderr, result.stderr


def damaged_copies(content, count, seed):
    """Yields copies of the bytes that are cut short, or have a few bytes changed."""
    random = np.random.default_rng(seed)
    for serial in range(count):
        if serial % 5 == 0:
            yield content[: random.integers(len(content))]
            continue
        copy = bytearray(content)
        for position in random.integers(len(copy), size=random.integers(1, 3)):
            copy[position] ^= 1 << random.integers(8)
        yield bytes(copy)
