"""Models whose inputs or outputs are sequences, optionals or maps."""

import numpy as np
from onnx import TensorProto, helper
from onnx_builders import graph, model, node, port, weight

ML = "ai.onnx.ml"
typed = helper.make_value_info
optional = helper.make_optional_type_proto


def tensor(shape=None, dtype=np.float32):
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def sequence(shape=None, dtype=np.float32):
    return helper.make_sequence_type_proto(tensor(shape, dtype))


def mapping(key, value=np.float32):
    return helper.make_map_type_proto(
        TensorProto.STRING if key is str else TensorProto.INT64, tensor([], value)
    )


def passed_on(kind):
    return model([node("Identity", ["x"], ["y"])], [typed("x", kind)], [typed("y", kind)])


def classical(nodes, inputs, outputs, weights=()):
    made = model(nodes, inputs, outputs, weights)
    made.opset_import.append(helper.make_opsetid(ML, 1))
    return made


def each(op, shape=("n",)):
    """Applies a binary operator to each tensor of the sequence x, and the tensor b."""
    body = graph(
        [node(op, ["p", "q"], ["r"], name="inner")], [port("p", shape), port("q", shape)], [port("r")]
    )
    nodes = [node("SequenceMap", ["x", "b"], ["y"], body=body)]
    return model(nodes, [typed("x", sequence(shape)), port("b", shape)], [typed("y", sequence(shape))])


def biased():
    """x, plus the optional b if it is there."""
    add = graph([node("OptionalGetElement", ["b"], ["v"]), node("Add", ["x", "v"], ["t"])], [], [port("t")])
    keep = graph([node("Identity", ["x"], ["e"])], [], [port("e")])
    nodes = [
        node("OptionalHasElement", ["b"], ["has"]),
        node("If", ["has"], ["y"], then_branch=add, else_branch=keep),
    ]
    return model(nodes, [port("x", ["n"]), typed("b", optional(tensor(["n"])))], [port("y", ["n"])])


def classifier(labels, width="c"):
    key = type(labels[0])
    name = "classlabels_strings" if key is str else "classlabels_int64s"
    nodes = [
        node("Mul", ["x", "two"], ["z"]),
        node("Softmax", ["z"], ["p"]),
        node("ZipMap", ["p"], ["y"], domain=ML, name="zip", **{name: labels}),
    ]
    output = typed("y", helper.make_sequence_type_proto(mapping(key)))
    return classical(nodes, [port("x", ["n", width])], [output], [weight("two", np.float32(2))])


def vectorizer(words, dtype=np.float32):
    key = type(words[0])
    name = "string_vocabulary" if key is str else "int64_vocabulary"
    nodes = [node("DictVectorizer", ["x"], ["y"], domain=ML, **{name: words})]
    return classical(nodes, [typed("x", mapping(key, dtype))], [port("y", [1, len(words)], dtype)])
