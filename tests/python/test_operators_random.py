"""Seeded random shapes and attributes, against ONNX Runtime with its optimiser off."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from operator_cases import Case, assert_cases_pass, merge

OPSET = 22
CASES_PER_FAMILY = 60
INT64 = np.iinfo(np.int64)
FAMILIES = {}


def family(make):
    FAMILIES[make.__name__] = make
    return make


class Dice:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def between(self, low, high, count=None):
        return self.random.integers(low, high + 1, count).tolist()

    def flag(self):
        return self.between(0, 1)

    def pick(self, *options):
        return options[self.between(0, len(options) - 1)]

    def maybe(self, value):
        return self.pick(value, None)

    def shape(self, lowest_rank=1, highest_rank=4, smallest=1):
        return self.between(smallest, 5, self.between(lowest_rank, highest_rank))

    def broadcastable(self, shape):
        return [self.pick(size, size, 1) for size in shape[self.between(0, len(shape)) :]]

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def axes(self, rank):
        chosen = self.random.permutation(rank)[: self.between(1, rank)]
        return [int(axis) - rank * self.flag() for axis in chosen]

    def floats(self, shape):
        return np.asarray(self.random.standard_normal(shape), np.float32)

    def whole(self, shape, dtype=np.int64, low=-9, high=9):
        return np.asarray(self.random.integers(low, high + 1, shape)).astype(dtype)

    def anything(self, shape):
        return self.whole(shape, self.pick(np.float32, np.float64, np.int32, np.int64, np.uint8), 0, 99)


def ints(values):
    return np.array(values, np.int64)


def case(operator, *operands, results=1, **attributes):
    """An operand or attribute of None is omitted."""
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    given = {name: operand for name, operand in zip(names, operands, strict=True) if name}
    outputs = [f"y{i}" for i in range(results)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, outputs, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in given.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    spelled = [x.tolist() if x.size <= 8 else f"{x.dtype}{list(x.shape)}" for x in given.values()]
    return Case(f"{operator}{spelled} {attributes}", graph, OPSET, list(given.values()))


@family
def broadcasting(dice):
    shape = dice.shape(0, 5, smallest=dice.pick(0, 1, 1, 1))
    dtype = dice.pick(np.float32, np.float64, np.int32, np.int64)
    a, b = (dice.whole(dice.broadcastable(shape), dtype) for _ in range(2))
    operator = dice.pick("Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Less", "Equal", "Where")
    if operator == "Where":
        return case(operator, dice.whole(dice.broadcastable(shape), bool, 0, 1), a, b)
    fmod = int(a.dtype.kind == "f" or dice.flag()) if operator == "Mod" else None
    return case(operator, a, np.where(b == 0, dtype(4), b), fmod=fmod)


@family
def slices(dice):
    shape = dice.shape(smallest=dice.pick(0, 3, 3))
    axes = dice.axes(len(shape))
    steps = [dice.pick(1, 1, 2, 3, -1, -2, 100) for _ in axes]
    starts = [dice.pick(dice.between(-7, 7), 0 if step > 0 else -1, INT64.max) for step in steps]
    ends = [dice.pick(dice.between(-7, 7), INT64.max if step > 0 else INT64.min) for step in steps]
    return case("Slice", dice.anything(shape), ints(starts), ints(ends), ints(axes), ints(steps))


@family
def pads(dice):
    x = dice.anything(dice.shape(smallest=4))
    axes = dice.axes(x.ndim)
    mode = dice.pick("constant", "reflect", "edge", "wrap")
    amounts = dice.between(-1, 1 if mode == "reflect" else 2, 2 * len(axes))
    return case("Pad", x, ints(amounts), dice.maybe(np.array(7, x.dtype)), ints(axes), mode=mode)


@family
def rearrangements(dice):
    x = dice.anything(dice.shape(smallest=dice.pick(0, 1, 1, 1)))
    axis = dice.axis(x.ndim)
    cut = dice.between(0, x.shape[axis])
    return dice.pick(
        case("Transpose", x, perm=dice.maybe(dice.random.permutation(x.ndim).tolist())),
        case("Concat", x, x.take(range(cut), axis), x + x, axis=axis),
        case("Split", x, ints([cut, x.shape[axis] - cut]), results=2, axis=axis),
        case("Tile", x, ints(dice.between(0, 3, x.ndim))),
        case("Expand", x, ints([2, *(dice.pick(1, 3 if size == 1 else size) for size in x.shape)])),
        case("Flatten", x, axis=dice.between(-x.ndim, x.ndim)),
        case("Unsqueeze", x, ints([dice.axis(x.ndim + 1)])),
        case("Reshape", dice.floats([2, 3, 4]), ints(dice.pick([0, -1], [-1, 0, 2], [4, -1, 1], [24]))),
        case("Trilu", dice.floats(dice.shape(2)), ints(dice.between(-5, 5)), upper=dice.flag()),
    )


@family
def indexing(dice):
    x = dice.floats(dice.shape())
    axis = dice.axis(x.ndim)
    extent = x.shape[axis]
    elements = dice.whole([dice.between(1, size) for size in x.shape], low=-extent, high=extent - 1)
    length = dice.between(1, x.ndim)
    tuples = np.stack([dice.whole([2, 3], low=-size, high=size - 1) for size in x.shape[:length]], -1)
    reduction = dice.pick("add", "mul", "max", "min")
    return dice.pick(
        case("Gather", x, dice.whole(dice.shape(0, 2, 0), np.int32, -extent, extent - 1), axis=axis),
        case("GatherElements", x, elements, axis=axis),
        case("GatherND", x, tuples),
        case("ScatterElements", x, elements, dice.floats(elements.shape), axis=axis, reduction=reduction),
        case("ScatterND", x, tuples, dice.floats([2, 3, *x.shape[length:]]), reduction=reduction),
        case("OneHot", dice.whole(x.shape), ints(6), dice.floats([2]), axis=dice.axis(x.ndim + 1)),
        case("NonZero", dice.whole(x.shape, low=0, high=1)),
        case("Compress", x, dice.whole([extent], bool, 0, 1), axis=dice.maybe(axis)),
    )


@family
def products(dice):
    rows, depth, columns = dice.between(1, 19, 3)
    batch = dice.shape(0, 2)
    a = dice.floats(dice.pick([depth], *[[*dice.broadcastable(batch), rows, depth]] * 3))
    b = dice.floats(dice.pick([depth], *[[*dice.broadcastable(batch), depth, columns]] * 3))
    flip_a, flip_b = dice.flag(), dice.flag()
    gemm = case(
        "Gemm",
        dice.floats([depth, rows] if flip_a else [rows, depth]),
        dice.floats([columns, depth] if flip_b else [depth, columns]),
        dice.maybe(dice.floats(dice.broadcastable([rows, columns]))),
        transA=flip_a,
        transB=flip_b,
        alpha=dice.maybe(0.5),
        beta=dice.pick(None, 0.0, -2.0),
    )
    return dice.pick(case("MatMul", a, b), case("MatMul", ints(a * 9), ints(b * 9)), gemm)


@family
def einsums(dice):
    sizes = dict(zip("abcD", dice.between(1, 4, 4), strict=True))
    terms = [
        "".join(dice.random.permutation(list(sizes))[: dice.between(1, 3)]) for _ in range(dice.between(1, 3))
    ]
    used = dice.random.permutation(sorted(set("".join(terms))))
    prefix, batch = dice.pick(("", []), ("...", [2, 3]))
    equation = ",".join(prefix + term for term in terms) + f"->{prefix}" + "".join(used[: dice.between(0, 3)])
    operands = [dice.floats([*batch, *(sizes[label] for label in term)]) for term in terms]
    return case("Einsum", *operands, equation=equation)


def window(dice, rank, dilates=True):
    """Attributes, and spatial sizes that the window fits in."""
    kernel = dice.between(1, 4, rank)
    auto_pad = dice.pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    dilations = dice.between(1, 2 if dilates and auto_pad is None else 1, rank)
    attributes = {
        "kernel_shape": kernel,
        "auto_pad": auto_pad,
        "dilations": dilations,
        # With SAME, runtimes disagree on a stride that exceeds the kernel.
        "strides": [dice.between(1, 3 if auto_pad is None else size) for size in kernel],
        "pads": None if auto_pad else [dice.between(0, size - 1) for size in kernel * 2],
    }
    return attributes, [k * d + dice.between(0, 5) for k, d in zip(kernel, dilations, strict=True)]


@family
def convolutions(dice):
    attributes, spatial = window(dice, dice.pick(1, 2, 2, 3))
    group, inputs, outputs = dice.pick(1, 1, 2, 5), dice.pick(1, 2, 3), dice.pick(1, 2, 9)
    x = dice.floats([dice.between(1, 2), group * inputs, *spatial])
    bias = dice.maybe(dice.floats([group * outputs]))
    if dice.flag():
        weights = dice.floats([group * outputs, inputs, *attributes["kernel_shape"]])
        return case("Conv", x, weights / 4, bias, group=group, **attributes)
    weights = dice.floats([group * inputs, outputs, *attributes["kernel_shape"]])
    extra = [dice.between(0, stride - 1) for stride in attributes["strides"]]
    return case(
        "ConvTranspose", x, weights / 4, bias, group=group, output_padding=dice.maybe(extra), **attributes
    )


@family
def pools(dice):
    attributes, spatial = window(dice, dice.pick(1, 2, 2, 3))
    attributes["ceil_mode"] = 0 if attributes["auto_pad"] else dice.flag()
    x = dice.floats([dice.between(1, 2), dice.pick(1, 3, 9), *spatial])
    return dice.pick(
        case("MaxPool", x, **attributes),
        case("MaxPool", x, results=2, storage_order=dice.flag(), **attributes),
        case("AveragePool", x, count_include_pad=dice.flag(), **attributes),
        case("LpPool", x, p=dice.between(1, 3), **attributes),
        case(dice.pick("GlobalAveragePool", "GlobalMaxPool"), x),
    )


@family
def reductions(dice):
    shape = dice.shape()
    if dice.flag():
        kind, x = dice.pick("Sum", "Mean", "Max", "Min", "L1", "SumSquare"), dice.whole(shape, np.int32)
    else:
        kind = dice.pick("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
        x = dice.floats(shape)
    return case(f"Reduce{kind}", x, dice.maybe(ints(dice.axes(x.ndim))), keepdims=dice.flag())


@family
def lanes(dice):
    x = dice.whole(dice.shape(), np.float32, -2, 2)
    axis = dice.axis(x.ndim)
    k = ints([dice.between(1, x.shape[axis])])
    return dice.pick(
        case(dice.pick("Softmax", "LogSoftmax", "Hardmax"), x, axis=axis),
        case(
            dice.pick("ArgMax", "ArgMin"), x, axis=axis, keepdims=dice.flag(), select_last_index=dice.flag()
        ),
        case("TopK", x, k, results=2, axis=axis, largest=dice.flag()),
        case("CumSum", x, ints(axis), exclusive=dice.flag(), reverse=dice.flag()),
        case("LpNormalization", x, axis=axis, p=dice.between(1, 2)),
    )


@family
def normalizations(dice):
    x = dice.floats([2, 6, *dice.shape(1, 2, smallest=2)])
    axis = dice.axis(x.ndim)
    scale, bias, mean, variance = dice.floats([4, 6])
    epsilon = dice.pick(0.01, 0.5)
    layer = dice.floats(x.shape[axis:]), dice.maybe(dice.floats(x.shape[axis:]))
    return dice.pick(
        case("LayerNormalization", x, *layer, results=dice.pick(1, 3), axis=axis, epsilon=epsilon),
        case("BatchNormalization", x, scale, bias, mean, abs(variance), epsilon=epsilon),
        case("InstanceNormalization", x, scale, bias, epsilon=epsilon),
        case("GroupNormalization", x, scale, bias, num_groups=dice.pick(1, 2, 3, 6), epsilon=epsilon),
        case("LRN", dice.floats([2, 6, 2, 3]), size=dice.pick(1, 3, 5), alpha=0.5),
    )


@family
def resizes(dice):
    x = dice.floats([1, 2, *dice.between(4, 10, 2)])
    mode = dice.pick("nearest", "nearest", "linear", "cubic")
    scales = np.array([1, 1, *(dice.pick(0.5, 0.6, 0.7, 1.5, 2, 3, 1.3) for _ in range(2))], np.float32)
    # ONNX Runtime's float32 scale can tip an exact tie between neighbours, unless it is exact.
    sizes = [size * 2 if mode == "nearest" else dice.between(1, 15) for size in x.shape[2:]]
    return case(
        "Resize",
        x,
        None,
        *dice.pick([scales], [None, ints([1, 2, *sizes])]),
        mode=mode,
        nearest_mode=dice.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        coordinate_transformation_mode=dice.pick(
            "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
        ),
        exclude_outside=dice.flag() if mode == "cubic" else None,
    )


@family
def recurrences(dice):
    operator, gates, functions = dice.pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = dice.pick("forward", "reverse", "bidirectional")
    passes = 2 if direction == "bidirectional" else 1
    steps, batch, width, size = dice.between(1, 5, 4)
    operands = [
        dice.floats([steps, batch, width]),
        dice.floats([passes, gates * size, width]),
        dice.floats([passes, gates * size, size]) / 2,
        dice.maybe(dice.floats([passes, 2 * gates * size])),
        dice.maybe(dice.whole([batch], np.int32, 1, steps)),
        dice.maybe(dice.floats([passes, batch, size])),
    ]
    attributes = {"hidden_size": size, "direction": direction, "clip": dice.maybe(1.5)}
    attributes["activations"] = dice.maybe(["Sigmoid", "Softsign", "Relu"][:functions] * passes)
    if operator == "GRU":
        attributes["linear_before_reset"] = dice.flag()
    if operator == "LSTM":
        operands += [dice.maybe(dice.floats(shape)) for shape in ([passes, batch, size], [passes, 3 * size])]
        attributes["input_forget"] = dice.flag()
    return case(operator, *operands, results=3 if operator == "LSTM" else 2, **attributes)


@family
def quantization(dice):
    shape = dice.shape(2, smallest=3)
    axis = dice.axis(len(shape))
    blocked = list(shape)
    blocked[axis] = -(-shape[axis] // 2)
    sizes, block_size = dice.pick(([], None), ([shape[axis]], None), (blocked, 2))
    dtype = dice.pick(np.int8, np.uint8, np.int16)
    parameters = (
        np.asarray(dice.whole(sizes, np.float32, 1, 9) / np.float32(64)),
        dice.whole(sizes, dtype, 0, 9),
    )
    if dice.flag():
        return case("QuantizeLinear", dice.floats(shape) * 4, *parameters, axis=axis, block_size=block_size)
    return case("DequantizeLinear", dice.whole(shape, dtype), *parameters, axis=axis, block_size=block_size)


def answered_cases(name, seed, count):
    dice = Dice(seed)
    cases = [FAMILIES[name](dice) for _ in range(count)]
    model, feeds, names = merge(cases)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    answers = iter(session.run(None, feeds))
    for one, own_names in zip(cases, names, strict=True):
        one.expected = [next(answers) for _ in own_names]
    return cases


@pytest.mark.parametrize("name", FAMILIES)
def test_matches_onnx_runtime(tensorsan, name):
    assert_cases_pass(tensorsan, answered_cases(name, seed=1, count=CASES_PER_FAMILY))
