"""Small models: those that the tests draw, one node of each operator, and the format's rarer parts."""

from unittest import mock

import container_models as containers
import numpy as np
import onnx
import test_classical_operators as classical
import test_contrib_operators as contrib
import test_onnx_upgrades as upgrades
import test_operators_random as common
import test_operators_specialized as specialized
import test_quantized_operators as quantized
import test_sequences as sequences
from domain_cases import Cases
from onnx import AttributeProto, TensorProto, helper
from onnx_builders import call, function, graph, model, node, port, referring, values, weight
from operator_cases import merge

DRAWS = 8
LARGEST = 16384

DOMAIN_TESTS = {
    (contrib.DOMAIN, 1): [
        contrib.test_gelus,
        contrib.test_fused_products,
        contrib.test_norms,
        contrib.test_embeddings,
        contrib.test_attention,
        contrib.test_quantized_attention,
        contrib.test_multi_head_attention,
        contrib.test_rotary_embedding,
        lambda _, cases: contrib.add_grouped(cases, 1, 4, [2, 3], pairs=4),
    ],
    (classical.ML, 3): [
        classical.test_tree_regressors,
        classical.test_tree_classifiers,
        classical.test_linear_models,
        classical.test_support_vector_machines,
        classical.test_preprocessing,
        classical.test_encoders,
    ],
    (classical.ML, 5): [
        lambda _, cases: cases.add("TreeEnsemble", classical.samples(cases), **classical.ensemble(cases, 2))
    ],
}

ATTRIBUTE_VALUES = {
    AttributeProto.INT: 1,
    AttributeProto.INTS: [1, 1],
    AttributeProto.FLOAT: 0.5,
    AttributeProto.FLOATS: [0.5, 2.0],
    AttributeProto.STRING: "a",
    AttributeProto.STRINGS: ["a", "b"],
    AttributeProto.TENSOR: weight("", values(1)),
    AttributeProto.GRAPH: graph([node("Neg", ["a"], ["b"])], [port("a")], ["b"]),
}


def drawn_models():
    for serial, make in enumerate([*common.FAMILIES.values(), *specialized.FAMILIES.values()]):
        dice = common.Dice(serial)
        for draw in range(DRAWS):
            yield merge([make(dice)], symbolic=draw % 2 == 0)[0]
    for case in upgrades.CASES:
        op, opset, operands, results, attributes = case.values
        yield upgrades.single_node(op, opset, operands, results, **attributes)[0]
    for seed in range(2 * DRAWS):
        program = sequences.Program(seed)
        program.change()
        program.observe()
        yield model(program.nodes, program.inputs, program.expected, program.weights)


class SingleNodes(Cases):
    """Makes a model of each node that a test adds, and runs none."""

    def __init__(self, domain, version):
        super().__init__(domain, version)
        self.models = []

    def add(self, *operands, **attributes):
        self.nodes, self.weights, self.inputs = [], [], {}
        super().add(*operands, **attributes)
        self.models.append(self.model(open_sizes=len(self.models) % 2 == 1))
        return self

    def assert_pass(self, *_, **__):
        pass


def domain_models():
    for domain, tests in DOMAIN_TESTS.items():
        for test in tests:
            cases = SingleNodes(*domain)
            test(None, cases)
            by_shape = {(n.op_type, len(n.input)): m for m in cases.models for n in m.graph.node}
            yield from by_shape.values()


def quantized_models():
    with mock.patch.object(quantized, "assert_like_onnxruntime") as compare:
        quantized.test_products_of_codes(None, np.uint8, np.int8)
        quantized.test_operators_between_quantisers(None, np.uint8)
        quantized.test_every_form_of_n_bit_weights(None)
    for (_, drawn), _ in compare.call_args_list:
        for made in drawn.nodes:
            alone = quantized.Nodes()
            alone.nodes, alone.feeds = [made], {made.input[0]: drawn.feeds[made.input[0]]}
            alone.weights = [stored for stored in drawn.weights if stored.name in made.input]
            yield alone.model()
    yield quantized.lookup(weight("table", np.ones((2, 8), np.uint8)), values(2, 1), bits=4)
    table, points = (
        quantized.four_bits(name, TensorProto.INT4, np.ones((2, 2), int)) for name in ("table", "points")
    )
    yield quantized.lookup(table, values(2, 2), points)


def schema_model(schema, with_options):
    """A node with the operands and attributes that its definition names. Their values may not fit."""
    inputs, weights, names = [], [], []
    for formal in schema.inputs:
        if formal.option == formal.option.Optional and not with_options:
            break
        names.append(formal.name)
        if "tensor(float)" in formal.types:
            inputs.append(port(formal.name, ["n", 2, 4, 4] if with_options else [2, 2]))
        elif "tensor(int64)" in formal.types:
            weights.append(weight(formal.name, np.int64([1, 2] if with_options else 1)))
        else:
            kinds = {"tensor(string)": object, "tensor(bool)": bool, "tensor(int32)": np.int32}
            dtype = next((kinds[name] for name in kinds if name in formal.types), np.uint8)
            inputs.append(port(formal.name, [2, 2], dtype))
    outputs = [f"y{i}" for i in range(len(schema.outputs) if with_options else 1)]
    made = node(schema.name, names, outputs, domain=schema.domain)
    for name, attribute in sorted(schema.attributes.items()):
        if with_options and attribute.default_value.name:
            made.attribute.append(attribute.default_value)
        elif (with_options or attribute.required) and int(attribute.type) in ATTRIBUTE_VALUES:
            made.attribute.append(helper.make_attribute(name, ATTRIBUTE_VALUES[int(attribute.type)]))
    source = model([made], inputs, outputs, weights, opset=max(schema.since_version, 7))
    if schema.domain:
        source.opset_import.append(helper.make_opsetid(schema.domain, schema.since_version))
    return source


def schema_models():
    for schema in sorted(onnx.defs.get_all_schemas(), key=lambda each: (each.domain, each.name)):
        yield schema_model(schema, with_options=False)
        yield schema_model(schema, with_options=True)


def stored_weights():
    for number in sorted(helper.get_all_tensor_dtypes()):
        content = [b"a", b""] * 2 if number == TensorProto.STRING else [1, 1, 1, 1]
        yield helper.make_tensor("w", number, [2, 2], content)
    external = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2, 3], data_location=1)
    for key, value in {"location": "data", "offset": "64", "length": "24"}.items():
        external.external_data.add(key=key, value=value)
    yield external


def structured_models():
    x = [port("x", ["n", 3])]
    for stored in stored_weights():
        yield model([node("Cast", ["w"], ["y"], to=TensorProto.FLOAT)], weights=[stored], opset=25)
    for kind, value in {"int": 1, "ints": [1], "float": 0.5, "floats": [0.5], "strings": ["a"]}.items():
        yield model([node("Constant", [], ["y"], **{f"value_{kind}": value})])
    for indices in ([1, 4], [[0, 1], [1, 1]]):
        sparse = helper.make_sparse_tensor(weight("w", values(2)), weight("i", np.int64(indices)), [2, 3])
        yield model([node("Constant", [], ["y"], sparse_value=sparse)])
        source = model([node("Add", ["x", "w"], ["y"])], x)
        source.graph.sparse_initializer.append(sparse)
        yield source

    leaky = referring(node("LeakyRelu", ["x"], ["y"]), "alpha", "slope", AttributeProto.FLOAT)
    inner = function("Inner", [leaky], attribute_protos=[helper.make_attribute("slope", 0.5)])
    outer = function("Outer", [call("Inner", outputs=["h"], slope=0.25), call("Inner", ["h"])])
    yield model([call("Outer")], x, functions=[inner, outer])

    counters = [port("trip", [], np.int64), port("go", [], bool)]
    branches = {
        name: graph([node("Neg", ["s"], ["b"])], [], ["b"]) for name in ("then_branch", "else_branch")
    }
    steps = [node("If", ["go"], ["t"], **branches), node("Concat", ["t", "x"], ["next"], axis=0)]
    body = graph(steps, [*counters, port("s")], ["go", "next", "x"])
    yield model([node("Loop", ["k", "", "x"], ["y", "rows"], body=body)], x, weights=[weight("k", 3)])
    body = graph([node("Add", ["s", "row"], ["next"])], [port("s"), port("row")], ["next", "row"])
    options = {"body": body, "num_scan_inputs": 1}
    state = [weight("w", values(3))]
    yield model([node("Scan", ["w", "x"], ["y", "z"], scan_output_axes=[1], **options)], x, weights=state)
    backwards = {"scan_input_directions": [1], "scan_output_directions": [1]}
    yield model([node("Scan", ["w", "x"], ["y", "z"], **backwards, **options)], x, weights=state)
    yield model([node("Scan", ["", "w", "x"], ["y", "z"], **options)], x, weights=state, opset=8)

    sizes = [node("Shape", ["x"], ["s"]), node("Mul", ["s", "w"], ["t"]), node("Div", ["t", "w"], ["u"])]
    yield model([node("Reshape", ["x", "u"], ["y"]), *sizes], x, weights=[weight("w", np.int64([2, 3]))])

    first = node("Neg", ["x"], ["h"], "/net/layers/layers.0/Neg", "site-packages/a/net.py(42): forward\n")
    last = node("Abs", ["g"], ["y"])
    notes = {
        "pkg.torch.onnx.stack_trace": 'File "net.py", line 7, in f\nFile "torch/nn/a.py", line 1, in f',
        "pkg.torch.onnx.name_scopes": "['', 'net', 'net.norm', 'abs_1']",
    }
    helper.set_metadata_props(last, notes)
    source = model(
        [first, node("Add", ["h", "fc.bias"], ["g"]), last], x, weights=[weight("fc.bias", values(3))]
    )
    helper.set_model_props(source, {"key": "value"})
    yield source


def container_models():
    typed, optional, go = containers.typed, containers.optional, port("go", [], bool)
    yield from [containers.each("Add"), containers.biased()]
    for keys in ([1, 2], ["a", "b"]):
        yield from [containers.classifier(keys), containers.vectorizer(keys)]
        cast = node("CastMap", ["x"], ["y"], domain=containers.ML, map_form="SPARSE", max_map=4)
        yield containers.classical([cast], [typed("x", containers.mapping(type(keys[0])))], ["y"])
    for kind in (containers.tensor([2]), containers.sequence(["n"]), containers.mapping(str)):
        yield from [containers.passed_on(kind), containers.passed_on(optional(kind))]
        some = graph([node("Optional", ["x"], ["t"])], [], ["t"])
        none = graph([node("Optional", [], ["e"], type=kind)], [], ["e"])
        yield model([node("If", ["go"], ["y"], then_branch=some, else_branch=none)], [typed("x", kind), go])
        steps = [node("OptionalGetElement", ["s"], ["v"]), node("Optional", ["v"], ["next"])]
        body = graph(steps, [port("trip", [], np.int64), go, typed("s", optional(kind))], ["go", "next"])
        yield model([node("Loop", ["", "go", "x"], ["y"], body=body)], [typed("x", optional(kind)), go])
    guard = node("Guard", ["x", "go"], ["y"], domain="tensorsan", stops=1, kind="uninitialized")
    yield model([guard], [port("x", [2]), go])


def seeds():
    for models in (
        drawn_models,
        domain_models,
        quantized_models,
        schema_models,
        structured_models,
        container_models,
    ):
        for source in models():
            if source.ByteSize() <= LARGEST:
                yield source.SerializeToString()
