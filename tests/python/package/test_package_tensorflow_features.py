"""What TensorFlow itself writes for state, source lines, tables, iterators and older formats."""

import inspect

import numpy as np
import pytest

import tensorsan
from tools.frameworks.peers import LiteRuntime, TensorFlow
from tools.outputs import mismatches

pytestmark = [pytest.mark.package, pytest.mark.heavy]

X = np.float32([[1, -2, 3], [0.5, 4, -1]])


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def saved(tf, folder, module, **signatures):
    functions = {name: function.get_concrete_function() for name, function in signatures.items()}
    tf.saved_model.save(module, folder, functions, tf.saved_model.SaveOptions(save_debug_info=True))
    return folder


def line_of(function, marker):
    lines, first = inspect.getsourcelines(function)
    return first + next(i for i, line in enumerate(lines) if marker in line)


def test_a_planted_nan_is_reported_with_its_python_line(tf, tmp_path):
    def spread(x):
        centred = x - tf.reduce_mean(x)
        return tf.sqrt(centred)  # Planted.

    def in_loop(x):
        for _ in tf.range(2):
            x = tf.math.log(x * x + 0.25)
            x = x ** tf.constant(0.5)  # Planted.
        return x

    def doubled(inner):
        module = tf.Module()
        module.f = tf.function(lambda x: inner(x) * 2, input_signature=[tf.TensorSpec([None, 3])])
        return module

    for planted, op in [(spread, "Sqrt"), (in_loop, "Pow")]:
        module = doubled(tf.function(planted))
        (error,) = tensorsan.check(saved(tf, tmp_path / op, module, serving_default=module.f), X).errors
        assert (error.kind, error.op, error.source) == (
            "nan",
            op,
            f"{__file__}:{line_of(planted, 'Planted.')}",
        )


def test_a_nan_in_a_keras_model_is_reported_with_the_line_of_the_users_layer(tf, tmp_path):
    import keras

    class Root(keras.layers.Layer):
        def call(self, x):
            return keras.ops.sqrt(x - 100)  # Planted.

    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), Root(), keras.layers.Dense(2)])
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", model.call, [tf.TensorSpec([None, 3])])
    archive.write_out(str(tmp_path), tf.saved_model.SaveOptions(save_debug_info=True))
    (error,) = tensorsan.check(tmp_path, X).errors
    assert error.source == f"{__file__}:{line_of(Root.call, 'Planted.')}"


def counter(tf):
    module = tf.Module()
    module.calls, module.total = tf.Variable(10), tf.Variable(np.ones(3, np.float32))

    def step(x):
        module.calls.assign_add(1)
        for row in x:
            if row[0] > 0.75:
                module.total.assign(module.total * 0.5 + row)
        return {"calls": module.calls.read_value(), "total": module.total + 0}

    module.step = tf.function(step, input_signature=[tf.TensorSpec([2, 3])])
    module.peek = tf.function(lambda x: {"y": x * module.total}, input_signature=[tf.TensorSpec([2, 3])])
    return module


@pytest.mark.parametrize("lite", [False, True])
def test_a_counter_keeps_step_with_its_framework(tf, tmp_path, lite):
    module = counter(tf)
    path = saved(tf, tmp_path / "model", module, step=module.step, peek=module.peek)
    if lite:
        (tmp_path / "model.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(path)).convert())
        path = tmp_path / "model.tflite"
    for signature in ("step", "peek"):
        peer = (LiteRuntime if lite else TensorFlow)(path, signature=signature)
        session = tensorsan.load(path, signature=signature, check=True)
        for turn in range(4):
            assert not mismatches(session.run(X * turn), peer.run({"x": X * turn}))


def test_slices_and_rows_of_a_variable_are_updated(tf, tmp_path):
    module = tf.Module()
    module.v = tf.Variable(np.arange(12, dtype=np.float32).reshape(4, 3))

    def update(x):
        module.v[1:3].assign(x)
        module.v.scatter_add(tf.IndexedSlices(x, [3, 3]))
        module.v.scatter_nd_sub([[0, 1]], x[0, :1])
        return {"rows": tf.gather(module.v, [3, 0, 1])}

    module.f = tf.function(update, input_signature=[tf.TensorSpec([2, 3])])
    path = saved(tf, tmp_path, module, serving_default=module.f)
    session, peer = tensorsan.load(path, check=True), TensorFlow(path)
    for _ in range(2):
        assert not mismatches(session.run(X), peer.run({"x": X}))


def test_a_frozen_graph_matches_its_function(tf, tmp_path):
    import keras
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    layers = [
        keras.layers.Conv1D(8, 3),
        keras.layers.BatchNormalization(),
        keras.layers.GRU(6),
        keras.layers.Dense(2),
    ]
    model = keras.Sequential([keras.Input((9, 4)), *layers])
    function = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([None, 9, 4]))
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
    x = np.random.default_rng(0).standard_normal((3, 9, 4), np.float32)
    outputs = tensorsan.run(frozen.graph.as_graph_def().SerializeToString(), x)
    assert not mismatches(outputs, {"Identity": function(x).numpy()})


@pytest.mark.parametrize("resources", [False, True])
def test_a_saved_model_and_a_graph_of_tensorflow_1(tf, tmp_path, resources):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, name="x")
        w = v1.Variable(np.arange(6, dtype=np.float32).reshape(3, 2), use_resource=resources)
        y = tf.nn.softmax(tf.reshape(x / 4, [-1, 3]) @ w, name="y")
        session.run(v1.global_variables_initializer())
        expected = {"y": session.run(y, {x: X})}
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
    assert not mismatches(tensorsan.run(tmp_path / "model", X), expected)
    assert not mismatches(tensorsan.run(graph.as_graph_def().SerializeToString(), X), expected)


def test_a_dataset_gives_way_to_inputs(tf):
    with tf.Graph().as_default() as graph:
        data = tf.data.Dataset.from_tensor_slices((X, [1, 2])).map(lambda x, k: (x + 1, k)).batch(2)
        rows, factors = tf.compat.v1.data.make_one_shot_iterator(data).get_next()
        tf.multiply(rows, tf.cast(factors, tf.float32)[:, None], name="y")
    session = tensorsan.load(graph.as_graph_def().SerializeToString())
    assert [(port.dtype, port.shape) for port in session.inputs] == [
        (np.float32, (None, 3)),
        (np.int32, (None,)),
    ]
    assert not mismatches(session.run((X, np.int32([3, 4]))), {"y": X * np.float32([[3], [4]])})


@pytest.mark.parametrize("lite", [False, True])
def test_a_static_table_is_filled_when_the_model_loads(tf, tmp_path, lite):
    module = tf.Module()
    entries = tf.lookup.KeyValueTensorInitializer(["a", "bc"], tf.constant([5, 7], tf.int64))
    module.table = tf.lookup.StaticHashTable(entries, -1)
    module.f = tf.function(
        lambda x: {"ids": module.table.lookup(x)}, input_signature=[tf.TensorSpec([3], tf.string)]
    )
    model = saved(tf, tmp_path, module, serving_default=module.f)
    if lite:
        model = tf.lite.TFLiteConverter.from_saved_model(str(model)).convert()
    assert tensorsan.run(model, np.array(["bc", "x", "a"], object))["ids"].tolist() == [7, -1, 5]


@pytest.mark.parametrize("extras", ["", "peepholes", "projection", "norms", "coupled"])
def test_the_lstm_of_tflite_matches_litert(tmp_path, extras):
    from tflite_builders import lstm, lstm_weights

    path = tmp_path / "model.tflite"
    path.write_bytes(lstm(lstm_weights(extras), steps=5, clip=0.6))
    session, peer = tensorsan.load(path), LiteRuntime(path)
    for x in np.random.default_rng(0).standard_normal((2, 1, 5, 3), np.float32):
        assert not mismatches(session.run(x), peer.run({"x": x}))


def test_diff_pairs_a_saved_model_with_its_int8_form(tf, tmp_path):
    rng, module = np.random.default_rng(0), tf.Module()
    x, w, b = (rng.standard_normal(shape, np.float32) for shape in [(1, 8, 8, 3), (3, 3, 3, 4), (4,)])
    module.f = tf.function(
        lambda x: {"y": tf.nn.leaky_relu(tf.nn.bias_add(tf.nn.conv2d(x, w, 1, "VALID"), b))},
        input_signature=[tf.TensorSpec(x.shape)],
    )
    converter = tf.lite.TFLiteConverter.from_saved_model(
        str(saved(tf, tmp_path, module, serving_default=module.f))
    )
    converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], lambda: [[x]]
    assert tensorsan.diff(tmp_path, converter.convert(), x, tolerance=0.05).ok
    assert not tensorsan.diff(tmp_path, converter.convert(), x, tolerance=0.001).ok
