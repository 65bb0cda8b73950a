"""Small TensorFlow functions that between them use each rule. TensorFlow and LiteRT are their oracles."""

import numpy as np
import tensorflow as tf

RAW = tf.raw_ops
CASES = {}


def floats(*shape, low=-2.0, high=2.0):
    return np.random.default_rng([len(shape), *shape]).uniform(low, high, shape).astype(np.float32)


def integers(*shape, low=-9, high=10):
    return np.random.default_rng([7, *shape]).integers(low, high, shape).astype(np.int32)


def case(*inputs, free=(), lite=True, onnx=True):
    """`free` lists the axes that the signature leaves open. `lite` and `onnx` tell if those peers run it."""

    def register(function):
        specs = [
            tf.TensorSpec([None if axis in free else size for axis, size in enumerate(np.shape(x))], x.dtype)
            for x in inputs
        ]
        CASES[function.__name__] = (function, [np.asarray(x) for x in inputs], specs, lite, onnx)

    return register


@case(floats(3, 5), floats(5, low=0.1), free=[0])
def arithmetic(x, y):
    unary = [tf.abs, tf.negative, tf.sign, tf.exp, tf.sin, tf.cos, tf.tanh, tf.floor, tf.math.ceil, tf.round]
    unary += [tf.square, tf.sigmoid, tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.softplus, tf.nn.softsign]
    unary += [
        tf.nn.leaky_relu,
        tf.nn.softmax,
        tf.nn.log_softmax,
        tf.nn.gelu,
        tf.nn.silu,
        tf.math.l2_normalize,
    ]
    binary = [tf.add, tf.subtract, tf.multiply, tf.divide, tf.maximum, tf.minimum, tf.math.squared_difference]
    binary += [tf.math.floordiv, tf.math.floormod, tf.less, tf.less_equal, tf.greater, tf.greater_equal]
    binary += [tf.equal, tf.not_equal]
    return [
        *(f(x) for f in unary),
        *(f(x, y) for f in binary),
        *(f(y) for f in [tf.sqrt, tf.math.rsqrt, tf.math.log, tf.math.log1p, tf.math.reciprocal]),
        tf.pow(y, x),
        tf.add_n([x, x, x * y]),
        tf.atan2(x, x[::-1]),
        tf.clip_by_value(x, -1, y),
        tf.where(tf.logical_or(x > 1, tf.logical_and(x < 0, ~(y > 1))), x, y),
        tf.cast(x, tf.int32),
        RAW.Bucketize(input=x, boundaries=[-1.0, 0.0, 0.5]),
        RAW.Select(condition=x[:, 0] > 0, x=x, y=-x),
    ]


@case(floats(3, 5, low=-0.9, high=0.9), integers(3, 5, low=-1, high=2), lite=False, onnx=False)
def rare_arithmetic(x, signs):
    zeros = tf.cast(signs, tf.float32)
    unary = [
        tf.tan,
        tf.asin,
        tf.acos,
        tf.atan,
        tf.sinh,
        tf.cosh,
        tf.asinh,
        tf.atanh,
        tf.math.erf,
        tf.math.erfc,
    ]
    unary += [tf.math.expm1, tf.nn.selu, tf.math.rint, tf.nn.l2_loss, tf.math.reduce_euclidean_norm]
    return [
        *(f(x) for f in unary),
        *(f(x / zeros) for f in [tf.math.is_finite, tf.math.is_inf, tf.math.is_nan]),
        tf.math.divide_no_nan(x, zeros),
        tf.math.multiply_no_nan(x / zeros, zeros),
        tf.math.xdivy(zeros, zeros * x),
        tf.math.xlogy(zeros, tf.abs(zeros * x)),
        tf.math.xlog1py(zeros, x),
        tf.atan2(zeros, tf.roll(zeros, 1, 1)),
        RAW.TruncateMod(x=x * 9, y=x[::-1]),
        tf.bitcast(x, tf.int32),
        tf.linalg.det(x[:, :3]),
    ]


@case(integers(4, 6), integers(6, low=1, high=5) * np.int32([1, -1] * 3), lite=False, onnx=False)
def integer_arithmetic(x, y):
    bitwise = tf.bitwise
    return [
        *(f(x, y) for f in [tf.math.floordiv, tf.math.floormod, tf.truncatediv, tf.truncatemod]),
        *(f(x, y) for f in [bitwise.bitwise_and, bitwise.bitwise_or, bitwise.bitwise_xor]),
        *(f(x, tf.abs(y)) for f in [bitwise.left_shift, bitwise.right_shift]),
        bitwise.invert(x),
        tf.reduce_mean(x, 1),
    ]


@case(np.float32([0.01, 0.02, 0.3]), np.int8([-128, -127, 127, 5]), lite=False, onnx=False)
def edges_of_types(steps, codes):
    return [
        *(tf.range(0.0, 1.0, step) for step in [*tf.unstack(steps), 0.01]),
        tf.math.log(tf.math.erfc(steps * 20 + 1.8)),
        codes // 3,
        codes // -3,
        tf.matmul(codes[None], codes[:, None], output_type=tf.int32),
        tf.abs(tf.complex(steps * 1e22, steps * 1e22)),
        tf.abs(tf.signal.fft(tf.cast(steps, tf.complex64))),
        tf.quantization.fake_quant_with_min_max_vars(steps, 0.0, 0.0),
    ]


@case(floats(2, 3, 4), free=[0, 1])
def reductions(x):
    reducers = [tf.reduce_sum, tf.reduce_mean, tf.reduce_prod, tf.reduce_max, tf.reduce_min]
    return [
        *(f(x, axes, keepdims=keeps) for f in reducers for axes, keeps in [(None, False), ([0, -1], True)]),
        tf.reduce_any(x > 1, 1),
        tf.reduce_all(x > -1, [0, 2]),
        tf.argmax(x, 1),
        tf.argmin(x, -1, tf.int32),
        tf.cumsum(x, 1, exclusive=True, reverse=True),
        *tf.math.top_k(x, 2),
        *tf.nn.moments(x, [1]),
    ]


@case(floats(6, 3), np.int32([0, 0, 2, 2, 2, 3]), lite=False, onnx=False)
def segments(x, ids):
    math = tf.math
    unsorted = [math.unsorted_segment_sum, math.unsorted_segment_prod, math.unsorted_segment_max]
    return [
        *(f(x, ids) for f in [math.segment_sum, math.segment_prod, math.segment_max, math.segment_mean]),
        *(f(x, ids[::-1] - 1, 4) for f in [*unsorted, math.unsorted_segment_min]),
        math.unsorted_segment_max(ids, ids, 5),
        tf.sparse.segment_sqrt_n(x, ids + 1, ids),
        *tf.unique_with_counts(ids[::-1]),
        tf.math.cumprod(x, 0),
        tf.reduce_sum(x, []),
    ]


@case(floats(2, 4, 6), free=[0])
def shapes(x):
    return [
        tf.shape(x),
        tf.size(x),
        tf.reshape(x, [tf.shape(x)[0], -1, 3]),
        tf.transpose(x, [2, 0, 1]),
        tf.squeeze(tf.expand_dims(x, -2), 2),
        tf.concat([x, x * 2], -1),
        tf.stack([x, -x], 2),
        *tf.unstack(x, axis=1),
        *tf.split(x, 3, 2),
        *tf.split(x, [1, -1], 1),
        tf.tile(x, [2, 1, 2]),
        tf.broadcast_to(x[:, :1], tf.shape(x)),
        tf.fill(tf.shape(x)[:2], x[0, 0, 0]),
        tf.zeros_like(x) + tf.ones_like(x),
        tf.range(tf.shape(x)[0] * 5, 1, -2),
        tf.reverse(x, [1, 2]),
        *(tf.pad(x, [[0, 1], [2, 1], [0, 3]], mode) for mode in ["CONSTANT", "REFLECT", "SYMMETRIC"]),
        tf.pad(x, [[1, 0], [0, 0], [1, 1]], constant_values=3),
    ]


@case(floats(3, 4, 5), integers(3, 2, low=0, high=3))
def indexing(x, i):
    return [
        tf.gather(x, i),
        tf.gather(x, i, axis=2),
        tf.gather(x, i, batch_dims=1),
        tf.gather(x, i, axis=2, batch_dims=1),
        tf.gather_nd(x, i),
        tf.scatter_nd(i, x[:, 0], [3, 3, 5]),
        tf.slice(x, [1, i[0, 0], 0], [-1, 2, 3]),
        tf.one_hot(i * 2 - 1, 3, axis=1),
        tf.where(x > 1),
        tf.reverse_sequence(x, i[:, 0] + 1, seq_axis=2, batch_axis=0),
        tf.linalg.diag(x),
        tf.linalg.set_diag(x, x[:, :, 0]),
        x[i[0, 0], :, i[1, 1] :],
    ]


@case(floats(3, 4, 5), np.int32([[2, 0], [1, 3]]), lite=False, onnx=False)
def rare_indexing(x, i):
    scatters = [tf.tensor_scatter_nd_update, tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_sub]
    return [
        *(f(x, i, x[0, :2]) for f in [*scatters, tf.tensor_scatter_nd_max, tf.tensor_scatter_nd_min]),
        tf.ensure_shape(x[: i[0, 0]], [2, None, 5]),
        tf.roll(x, [2, -7], [1, 2]),
        tf.linalg.band_part(x, 1, -1),
        tf.linalg.band_part(x, i[0, 1], i[1, 0]),
        tf.linalg.diag_part(x),
        RAW.SparseToDense(
            sparse_indices=i[::-1], output_shape=[3, 4], sparse_values=x[0, 0, :2], default_value=1.0
        ),
        RAW.TensorStridedSliceUpdate(input=x, begin=[2, 0], end=[0, 4], strides=[-1, 2], value=x[:2, :2] * 2),
        tf.broadcast_dynamic_shape(i[1], [5, 4, 1]),
    ]


@case(floats(3, 4, 5, 6), free=[0, 2], lite=False, onnx=False)
def strided_slices(x):
    rng = np.random.default_rng(0)

    def bound():
        return None if rng.random() < 0.3 else int(rng.integers(-8, 8))

    def part():
        return (
            int(rng.integers(-3, 3))
            if rng.random() < 0.25
            else slice(bound(), bound(), int(rng.choice([1, 2, -1, -3])))
        )

    def index():
        parts = [part() for _ in range(rng.integers(1, 5))]
        for extra in [..., None, None]:
            if rng.random() < 0.4:
                parts.insert(rng.integers(len(parts) + 1), extra)
        return tuple(parts)

    return [x[index()] for _ in range(150)]


@case(floats(2, 3, 3), np.int32(-2), np.int32([2, 0, 1]), lite=False, onnx=False)
def axes_from_inputs(x, axis, order):
    return [
        tf.reduce_sum(x, axis),
        tf.reduce_max(x, order[:2], keepdims=True),
        tf.concat([x, x[:, :2]], axis),
        tf.argmax(x, axis),
        tf.expand_dims(x, axis) * 2,
        tf.gather(x, [1, 0], axis=axis),
        *tf.split(x, 3, axis),
        tf.nn.softmax(tf.transpose(x, order)),
        tf.cumsum(x, axis),
    ]


@case(floats(2, 3, 4), floats(4, 5), free=[0])
def products(x, w):
    return [
        tf.matmul(x, w),
        tf.matmul(x, x, transpose_b=True),
        tf.matmul(x[0], x[1], transpose_a=True),
        tf.einsum("bij,jk->bki", x, w),
        tf.nn.bias_add(x[0] @ floats(4, 7), floats(7)),
    ]


def windows(x):
    results = []
    for padding in ["SAME", "VALID"]:
        results += [
            tf.nn.relu6(tf.nn.conv2d(x, floats(3, 2, 4, 5), [1, 2, 3, 1], padding) + floats(5)),
            tf.nn.conv2d(x, floats(3, 3, 4, 2), 1, padding, dilations=[1, 2, 1, 1]),
            tf.nn.conv2d(x, floats(1, 2, 2, 6), 1, padding),
            tf.nn.depthwise_conv2d(x, floats(3, 3, 4, 2), [1, 2, 2, 1], padding),
            tf.nn.atrous_conv2d(x, floats(2, 2, 4, 3), 3, padding),
            tf.nn.max_pool2d(x, [3, 2], 2, padding),
            tf.nn.avg_pool2d(x, 3, [2, 1], padding),
        ]
    return [*results, tf.nn.conv2d(x, floats(2, 2, 4, 3), 1, [[0, 0], [1, 2], [0, 1], [0, 0]])]


@case(floats(2, 9, 8, 4), free=[0])
def convolutions(x):
    return [*windows(x), tf.nn.conv3d(x[:, None], floats(1, 2, 3, 4, 2), [1, 1, 2, 1, 1], "SAME")]


@case(floats(2, 9, 8, 4), free=[0, 1, 2], lite=False)
def convolutions_of_any_size(x):
    return windows(x)


def transposed(x):
    size, results = tf.shape(x), []
    for kernel, stride in [(3, 2), (2, 2), (1, 2), (4, 1)]:
        for padding, more in [
            ("SAME", 0),
            ("SAME", 1 - stride),
            ("VALID", kernel - 1),
            ("VALID", kernel - stride),
        ]:
            shape = [size[0], size[1] * stride + more, size[2] * stride + more, 2]
            results.append(tf.nn.conv2d_transpose(x, floats(kernel, kernel, 2, 3), shape, stride, padding))
    return results


@case(floats(1, 4, 5, 3))
def transposed_convolutions(x):
    return transposed(x)[:8]


@case(floats(1, 4, 5, 3), np.int32([1, 8, 9, 2]), free=[1, 2], lite=False)
def transposed_convolutions_of_any_size(x, shape):
    return [*transposed(x), tf.nn.conv2d_transpose(x, floats(3, 3, 2, 3), shape, 2, "SAME")]


@case(floats(2, 4, 6, 5), lite=False)
def channels_first(x):
    statistics = floats(4), floats(4) * 2, floats(4) / 3, floats(4, low=0.5)
    return [
        tf.nn.conv2d(x, floats(3, 3, 4, 2), [1, 1, 2, 1], "SAME", "NCHW"),
        tf.nn.bias_add(x, floats(4), "NCHW"),
        tf.compat.v1.nn.fused_batch_norm(x, *statistics, data_format="NCHW", is_training=False)[0],
    ]


@case(floats(2, 3, 5, 4), np.int32([1, 3]), lite=False, onnx=False)
def norms_and_losses(x, labels):
    statistics = floats(4), floats(4) * 2, floats(4) / 3, floats(4, low=0.5)
    return [
        tf.compat.v1.nn.fused_batch_norm(x, *statistics, is_training=False)[0],
        *tf.compat.v1.nn.fused_batch_norm(x, *statistics, exponential_avg_factor=0.25),
        tf.nn.lrn(x, 1, 2.0, 0.3, 0.75),
        *RAW.SparseSoftmaxCrossEntropyWithLogits(features=x[:, 0, 0], labels=labels),
        *RAW.SoftmaxCrossEntropyWithLogits(features=x[:, 0, 0], labels=tf.nn.softmax(x[:, 1, 0])),
        tf.quantization.fake_quant_with_min_max_args(x, -1.3, 0.9, 5, narrow_range=True),
        tf.quantization.fake_quant_with_min_max_vars_per_channel(x, -statistics[3], statistics[3] / 2),
    ]


@case(floats(2, 4, 6, 4), free=[0])
def images(x):
    modes = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    return [
        *(
            f(images=x, size=size, **mode)
            for f in [RAW.ResizeBilinear, RAW.ResizeNearestNeighbor]
            for size in [[8, 12], [3, 11]]
            for mode in modes
        ),
        tf.nn.depth_to_space(x, 2),
        tf.nn.space_to_depth(x, 2),
        tf.space_to_batch(x, [2, 4], [[1, 1], [0, 2]]),
        tf.batch_to_space(tf.tile(x, [2, 1, 1, 1]), [2, 2], [[1, 0], [2, 1]]),
    ]


@case(floats(30, 2, low=0), floats(30))
def boxes(corners, scores):
    boxes = tf.concat([corners, corners + 1], 1)
    limits = {"max_output_size": 12, "iou_threshold": 0.3, "score_threshold": -1.0}
    return [*RAW.NonMaxSuppressionV4(boxes=boxes, scores=scores, pad_to_max_output_size=True, **limits)]


@case(floats(2, 96), onnx=False)
def spectrogram(x):
    spectrum = tf.signal.stft(x, 32, 16)
    return [tf.abs(spectrum), tf.math.real(spectrum), tf.math.imag(spectrum)]


@case(floats(2, 12), lite=False, onnx=False)
def inverse_transforms(x):
    return [
        tf.signal.irfft(tf.signal.rfft(x)[:, ::-1]),
        tf.abs(tf.signal.ifft(tf.signal.fft(tf.complex(x, x[0])))),
    ]


@case(floats(3, 4), np.int32(2), free=[0])
def branches(x, n):
    inner = lambda: tf.cond(x[0, 0] > 0, lambda: x + 1, lambda: x[:1] * 3)  # noqa: E731
    return [tf.cond(n > 1, inner, lambda: x), tf.cond(n > 5, lambda: x, lambda: tf.concat([x, x], 0))]


@case(floats(3, 4), np.int32(2), lite=False)
def cases(x, n):
    choices = [lambda k=k: x * k for k in range(5)]
    return [tf.switch_case(n + shift, choices) for shift in range(-3, 5)]


@case(floats(3, 4), np.int32(3), free=[0])
def loops(x, n):
    total, grown = x, x
    for i in tf.range(n):
        tf.autograph.experimental.set_loop_options(shape_invariants=[(grown, tf.TensorShape([None, 4]))])
        grown = tf.concat([grown, total[:1]], 0)
        for _ in tf.range(i):
            total = tf.tanh(total @ floats(4, 4)) if i % 2 == 0 else total + 1
    never = x
    while tf.reduce_sum(never) > 1e6:
        never = never / 2
    return [total, grown, never]


@case(floats(5, 2, 3))
def scans(x):
    return [
        tf.scan(lambda a, b: tf.tanh(a + b), x),
        tf.map_fn(lambda row: row * row[0], x),
        tf.foldr(tf.maximum, x),
    ]


@case(floats(5, 2, 3), np.int32(4), free=[0, 1], lite=False)
def lists(x, n):
    history = tf.TensorArray(tf.float32, n + 1, clear_after_read=False).write(0, x[0])
    kept, evens = (
        tf.TensorArray(tf.float32, 0, dynamic_size=True),
        tf.TensorArray(tf.float32, 0, dynamic_size=True),
    )
    last, table = tf.TensorArray(tf.float32, 1), tf.TensorArray(tf.float32, n * 2)
    for i in tf.range(n):
        history = history.write(i + 1, history.read(i) * x[i])
        kept = kept.write(i, x[i] + 1)
        last = last.write(0, x[i])
        if i % 2 == 0:
            evens = evens.write(evens.size(), x[i])
        for j in tf.range(2):
            table = table.write(i * 2 + j, x[i, j])
    shuffled = tf.TensorArray(tf.float32, 5).scatter([3, 1, 0, 4, 2], x)
    return [
        history.stack(),
        kept.concat(),
        evens.stack(),
        last.read(0),
        table.stack(),
        shuffled.gather([4, 0]),
    ]


@case(floats(5, 3), np.int32(4), lite=False)
def stacks(x, n):
    stack = RAW.EmptyTensorList(element_shape=[-1], max_num_elements=-1, element_dtype=tf.float32)
    for i in tf.range(n):
        stack = RAW.TensorListPushBack(input_handle=stack, tensor=x[i] * 2)
    total = x[0]
    for _ in tf.range(n - 1):
        stack, top = RAW.TensorListPopBack(input_handle=stack, element_shape=[3], element_dtype=tf.float32)
        total = total * 0.5 + top
    return [total, RAW.TensorListLength(input_handle=stack)]


@case(floats(3, 4), lite=False)
def gradient_of_a_loop(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = x
        for _ in tf.range(3):
            y = tf.sin(y) * x
    return [tape.gradient(y, x)]
