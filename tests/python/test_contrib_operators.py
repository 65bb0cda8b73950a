"""The operators that ONNX Runtime's optimisers write, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from domain_cases import Cases, Fed, assert_agree, by_onnxruntime, kernels_of
from onnx import helper
from onnx_builders import model, node, port, weight

f32, i32 = np.float32, np.int32
DOMAIN = "com.microsoft"
TOKENS = ("batch", "tokens")
PAST = ("batch", None, "past")


@pytest.fixture
def cases():
    return Cases(DOMAIN)


def tokens(cases, *shape, names=TOKENS):
    return Fed(cases.normal(*shape), names)


def test_gelus(tensorsan, cases):
    x, bias = Fed(3 * cases.normal(2, 5, 12)), cases.normal(12)
    cases.add("Gelu", x).add("BiasGelu", x, bias).add("FastGelu", x).add("FastGelu", x, bias)
    cases.add("QuickGelu", x).add("QuickGelu", x, alpha=1.0).assert_pass(tensorsan)


def test_fused_products(tensorsan, cases):
    names = ("transA", "transB", "transBatchA", "transBatchB")
    for flags in itertools.product((0, 1), repeat=4):
        a, b = Fed(cases.normal(3, 3, 3, 3)), Fed(cases.normal(3, 3, 3, 3))
        cases.add("FusedMatMul", a, b, alpha=0.5, **dict(zip(names, flags, strict=True)))
    cases.add("FusedMatMul", Fed(cases.normal(2, 5, 4)), cases.normal(6, 4), transB=1)
    cases.add("FusedMatMul", Fed(cases.normal(4), ()), cases.normal(4, 3), transA=1)
    x, w = Fed(cases.normal(2, 4, 6, 6)), cases.normal(6, 2, 3, 3)
    activations = {
        "Relu": None,
        "Tanh": None,
        "Sigmoid": None,
        "LeakyRelu": [0.3],
        "Clip": [-1.0, 2.0],
        "HardSigmoid": [0.3, 0.4],
    }
    for serial, (name, parameters) in enumerate(activations.items()):
        extra = [cases.normal(6), Fed(cases.normal(2, 6, 6, 6))][: serial % 3]
        cases.add(
            "FusedConv", x, w, *extra, group=2, pads=[1] * 4, activation=name, activation_params=parameters
        )
    x, w, c = Fed(cases.normal(3, 4)), cases.normal(5, 4), cases.normal(5)
    cases.add("FusedGemm", x, w, c, transB=1, alpha=0.5, activation="Relu")
    cases.add(
        "FusedGemm", x, w, transB=1, activation="HardSigmoid", activation_alpha=0.1, activation_beta=0.3
    )
    cases.assert_pass(tensorsan)


def test_norms(tensorsan, cases):
    x, (gamma, beta, bias) = tokens(cases, 2, 5, 12), cases.normal(3, 12)
    for skip in (tokens(cases, 2, 5, 12), cases.normal(1, 5, 12), cases.normal(5, 12)):
        cases.add("SkipLayerNormalization", x, skip, gamma, beta, bias, outputs=(0, 3), epsilon=0.1)
        cases.add("SkipLayerNormalization", x, skip, gamma)
        cases.add("SkipSimplifiedLayerNormalization", x, skip, gamma, bias, outputs=(0, 3), epsilon=0.1)
    small = Fed(x.value / 1000)  # The default epsilons show.
    cases.add("SkipSimplifiedLayerNormalization", small, small, gamma)
    cases.add("SimplifiedLayerNormalization", small, gamma, domain="")
    cases.add("SimplifiedLayerNormalization", x, cases.normal(5, 12), domain="", axis=1, epsilon=0.1)
    cases.assert_pass(tensorsan)


def test_embeddings(tensorsan, cases):
    ids, segments, positions = (
        Fed(cases.random.integers(n, size=(3, 5), dtype=i32), TOKENS) for n in (9, 2, 7)
    )
    mask = Fed(i32(np.arange(5) < [[5], [2], [0]]), TOKENS)
    words, places, kinds, norm = (
        cases.normal(9, 8),
        cases.normal(7, 8),
        cases.normal(2, 8),
        cases.normal(2, 8),
    )
    op = "EmbedLayerNormalization"
    cases.add(op, ids, segments, words, places, kinds, *norm, mask, outputs=(0, 1, 2), epsilon=0.1)
    cases.add(op, ids, None, words, places, None, *norm, outputs=(0, 1))
    cases.add(op, ids, segments, words, places, kinds, *norm, None, positions, mask_index_type=0)
    cases.add(op, ids, None, words, places, None, *norm, mask, positions.value[:1], outputs=(0, 1))
    codes = [
        cases.random.integers(256, size=part.shape, dtype=np.uint8) for part in (words, places, kinds, *norm)
    ]
    scales, zero_points = f32(cases.random.uniform(0.01, 0.02, 5)), np.uint8([120, 130, 0, 7, 128])
    cases.add("QEmbedLayerNormalization", ids, segments, *codes, mask, *scales, *zero_points, outputs=(0, 1))
    cases.assert_pass(tensorsan)


def padding_masks(cases, batch, queries, keys):
    """Every row keeps its first key, so that a causal mask leaves it something."""
    ends = cases.random.integers(1, keys + 1, batch, dtype=i32)
    grid = cases.random.integers(2, size=(batch, queries, keys), dtype=i32) | (np.arange(keys) == 0)
    return [None, Fed(ends), Fed(grid[:, 0], ("batch", "keys")), Fed(grid, (*TOKENS, "keys"))]


def test_attention(tensorsan, cases):
    x, w, b = tokens(cases, 2, 5, 10), cases.normal(10, 36) / 3, cases.normal(36)
    for past, causal in itertools.product((0, 3), (0, 1)):
        state = Fed(cases.normal(2, 2, 3, past, 4), (None, *PAST)) if past else None
        for mask in padding_masks(cases, 2, 5, 5 + past):
            cases.add("Attention", x, w, b, mask, state, outputs=(0, 1), num_heads=3, unidirectional=causal)
    cases.add("Attention", x, w, b, Fed(i32([5, 4, 1, 2]), ("bounds",)), num_heads=3)
    cases.add("Attention", x, w, b, Fed(i32([5, 2])), num_heads=3, mask_filter_value=-1.0, scale=0.2)
    cases.add("Attention", x, w, b, Fed(i32([5, 2])), None, Fed(cases.normal(2, 3, 5, 5)), num_heads=3)
    cases.add("Attention", x, w, b, num_heads=2, qkv_hidden_sizes=[8, 8, 20])
    cases.assert_pass(tensorsan)


def test_quantized_attention(tensorsan, cases):
    x = Fed(cases.random.integers(256, size=(2, 5, 8), dtype=np.uint8), TOKENS)
    w, b = cases.random.integers(-60, 60, (8, 24), dtype=np.int8), cases.normal(24)
    scales = f32(cases.random.uniform(0.005, 0.01, 24))
    cases.add(
        "QAttention", x, w, b, f32(0.01), f32(0.01), Fed(i32([5, 3])), np.uint8(120), np.int8(2), num_heads=2
    )
    past = Fed(cases.normal(2, 2, 2, 3, 4), (None, *PAST))
    operands = (x, w, b, f32(0.01), scales, None, np.uint8(120), np.zeros(24, np.int8), past)
    cases.add("QAttention", *operands, outputs=(0, 1), num_heads=2, unidirectional=1)
    cases.assert_pass(tensorsan)


def test_multi_head_attention(tensorsan, cases):
    op, bias = "MultiHeadAttention", cases.normal(36)
    for (count, past), causal in itertools.product(((5, 0), (4, 3), (1, 6)), (0, 1)):
        new = [tokens(cases, 2, count, 12) for _ in range(3)]
        state = [Fed(cases.normal(2, 3, past, 4), PAST) if past else None for _ in range(2)]
        for mask in padding_masks(cases, 2, count, count + past):
            cases.add(
                op, *new, bias, mask, None, *state, outputs=(0, 1, 2), num_heads=3, unidirectional=causal
            )
    query, key, value = (
        tokens(cases, 2, 5, 12),
        *(tokens(cases, 2, 7, n, names=("batch", "keys")) for n in (12, 6)),
    )
    cases.add(
        op, query, key, value, bias[:30], None, Fed(cases.normal(1, 3, 5, 7), ()), num_heads=3, scale=0.7
    )
    cases.add(op, query, key, value, num_heads=3, unidirectional=1)
    cases.add(op, tokens(cases, 2, 1, 12), key, value, num_heads=3, unidirectional=1)
    cases.add(op, query, *(Fed(cases.normal(2, 3, 7, 4), PAST) for _ in range(2)), bias, num_heads=3)
    cases.assert_pass(tensorsan)


def tables(cases, pairs):
    angles = cases.normal(16, pairs)
    return np.cos(angles), np.sin(angles)


def test_rotary_embedding(tensorsan, cases):
    inputs = (tokens(cases, 2, 5, 24), Fed(cases.normal(2, 3, 5, 8), ("batch", None, "tokens")))
    starts = (Fed(cases.random.integers(16, size=(2, 5)), TOKENS), Fed(np.array([3]), ()))
    for x, positions, interleaved in itertools.product(inputs, starts, (0, 1)):
        cases.add("RotaryEmbedding", x, positions, *tables(cases, 4), interleaved=interleaved)
        options = {"interleaved": interleaved, "num_heads": 3, "rotary_embedding_dim": 4}
        cases.add("RotaryEmbedding", x, positions, *tables(cases, 2), **options)
    cases.assert_pass(tensorsan)


def add_grouped(cases, count, room, lengths, *, packed=False, pairs=0, extra=(), groups=2, **attributes):
    """`count` new tokens, buffers with `room` for the past, and each row's length afterwards."""
    batch, depth = len(lengths), 16
    new = [tokens(cases, batch, count, heads * depth) for heads in (4, groups, groups)]
    if packed:
        new = [Fed(np.concatenate([part.value for part in new], 2), TOKENS), None, None]
    past = [None if room is None else Fed(cases.normal(batch, groups, room, depth), PAST) for _ in range(2)]
    rotation = tables(cases, pairs) if pairs else (None, None)
    operands = (*new, *past, Fed(i32(lengths) - 1), Fed(i32([max(lengths)]), ()), *rotation, *extra)
    attributes |= {"num_heads": 4, "kv_num_heads": groups, "do_rotary": int(pairs > 0)}
    cases.add("GroupQueryAttention", *operands, outputs=(0, 1, 2), **attributes)


STEPS = {
    "prompt": (5, 0, [5, 5]),
    "prompt without buffers": (5, None, [5]),
    "one token": (1, 6, [7, 4]),
    "one token in large buffers": (1, 12, [7, 4]),
    "second prompt": (3, 4, [7]),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_group_query_attention(tensorsan, cases, step):
    count, _, lengths = step
    positions = Fed(np.arange(count) + np.full((len(lengths), 1), 2), TOKENS)
    bias = Fed(cases.normal(len(lengths), 1, count, max(lengths)))
    for options in (
        {},
        {"groups": 4, "scale": 0.1},
        {"packed": True, "pairs": 8},
        {"pairs": 8, "rotary_interleaved": 1, "extra": [positions]},
        {"local_window_size": 3, "softcap": 1.5},
        {"smooth_softmax": 1, "extra": [None, bias]},
        {"extra": [None, None, cases.normal(4)]},
        {"causal": 0},
    ):
        add_grouped(cases, *step, **options)
    cases.assert_pass(tensorsan)


def test_a_prompt_padded_on_the_right(tensorsan, cases):
    add_grouped(cases, 5, 0, [5, 3], pairs=8)
    actual, expected = (
        tensorsan.run(cases.model(True), cases.feeds),
        by_onnxruntime(cases.model(), cases.feeds),
    )
    for name in expected:  # What the padding gives is not defined.
        for outputs in (actual, expected):
            outputs[name][1, ..., 3:, :] = 0
    assert_agree(actual, expected)


@pytest.mark.parametrize("lengths", [[7, 0], [9, 9]])
def test_a_past_that_the_buffers_cannot_hold_is_a_finding(tensorsan, cases, lengths):
    add_grouped(cases, 1, 6, lengths)
    (error,) = tensorsan.check(cases.model(True), cases.feeds).errors
    assert (error["kind"], error["op"]) == ("out-of-bounds", "GroupQueryAttention")


def test_the_fused_kernels_run_them(tensorsan, cases):
    x, mask = tokens(cases, 2, 5, 32), Fed(np.ones((2, 5), i32), TOKENS)
    cases.add("Attention", x, cases.normal(32, 96), cases.normal(96), mask, num_heads=2, unidirectional=1)
    cases.add("MultiHeadAttention", x, x, x, cases.normal(96), mask, num_heads=2)
    add_grouped(cases, 1, 6, [7, 4], pairs=8)
    add_grouped(cases, 5, 0, [5], packed=True, pairs=4, rotary_interleaved=1)
    cases.add("RotaryEmbedding", x, np.array([2]), *tables(cases, 8))
    kernels = kernels_of(tensorsan, cases.model(True), cases.feeds)
    assert [sum(name in kernel for kernel in kernels) for name in ("attention", "rotary")] == [4, 5], kernels


def test_float16(tensorsan, cases):
    x, mask = tokens(cases, 2, 5, 8), Fed(i32([5, 2]))
    operands = (cases.normal(8, 24) / 3, cases.normal(24))
    cases.add("Attention", x, *operands, mask, num_heads=2, mask_filter_value=-3e38, unidirectional=1)
    half = Cases(cases.domain)
    narrow = (Fed(np.float16(x.value)), *map(np.float16, operands))
    half.add("Attention", *narrow, mask, num_heads=2, mask_filter_value=-3e38, unidirectional=1)
    expected = {name: np.float16(y) for name, y in by_onnxruntime(cases.model(), cases.feeds).items()}
    assert_agree(tensorsan.run(half.model(), half.feeds), expected, 1e-2)
    assert not tensorsan.check(half.model(), half.feeds).findings


X, W, B = Fed(np.ones((1, 2, 4), f32)), np.ones((4, 12), f32), np.ones(12, f32)
GROUPED = (X, X, X, None, None, i32([1]), i32(2))
HEADS = {"num_heads": 2, "kv_num_heads": 2}


@pytest.mark.parametrize(
    ("op", "operands", "options", "phrase"),
    [
        ("Attention", (X, W, B), {"num_heads": 2, "do_rotary": 1}, "'do_rotary'"),
        ("Attention", (X, W, B), {"num_heads": 2, "past_present_share_buffer": 1}, "share_buffer"),
        ("Attention", (X, W, B, np.ones((1, 1, 2, 2), i32)), {"num_heads": 2}, "mask of rank 4"),
        ("Attention", (X, W, B), {"num_heads": 0}, "'num_heads' must be"),
        ("Attention", (X, W, B), {"num_heads": 3}, "shared by 3 heads"),
        ("Attention", (X, W, B), {}, "'num_heads' is missing"),
        ("Attention", (X,), {"num_heads": 2}, "input 1 is missing"),
        ("MultiHeadAttention", (X,), {"num_heads": 2}, "packing"),
        ("MultiHeadAttention", (X, X, X), {"num_heads": 2, "outputs": (0, 3)}, "output 3"),
        ("MultiHeadAttention", (X, X, X, *[None] * 5, i32(1)), {"num_heads": 2}, "input 8"),
        ("GroupQueryAttention", GROUPED, HEADS | {"k_quant_type": "PER_TENSOR"}, "'k_quant_type'"),
        ("GroupQueryAttention", GROUPED, HEADS | {"do_rotary": 1}, "needs the tables"),
        ("GroupQueryAttention", GROUPED, HEADS | {"kv_num_heads": 3}, "cannot share"),
        ("GroupQueryAttention", (*GROUPED, *[None] * 7, B, B), HEADS, "input 14"),
        ("RotaryEmbedding", (X, np.array([0]), W, W), {"is_packed_batching": 1}, "'is_packed_batching'"),
        ("SkipLayerNormalization", (X, X, B[:4]), {"outputs": (0, 1)}, "output 1"),
        ("FusedGemm", (W, W), {"activation": "Shape"}, "activation 'Shape'"),
        ("FusedConv", (X, X), {"activation": "Clip"}, "2 parameters"),
        ("Gelu", (X,), {"novelty": 1}, "attribute 'novelty'"),
    ],
)
def test_what_is_not_supported_is_refused(tensorsan, cases, op, operands, options, phrase):
    cases.add(op, *operands, **options).assert_refused(tensorsan, phrase)


def decoder(random, layers, width=32, heads=4, groups=2, depth=16, longest=16):
    """Layers of grouped attention with caches, whose lengths come from the mask."""
    angles = random.normal(size=(longest, depth // 2))
    weights = {
        "one": np.array([1]),
        "axis": np.array(1),
        "cos": f32(np.cos(angles)),
        "sin": f32(np.sin(angles)),
    }
    nodes = [
        node("ReduceSum", ["mask", "one"], ["lengths"]),
        node("Sub", ["lengths", "one"], ["last"]),
        node("Cast", ["last"], ["last32"], to=6),
        node("Shape", ["mask"], ["shape"]),
        node("Gather", ["shape", "axis"], ["total"]),
        node("Cast", ["total"], ["total32"], to=6),
    ]
    inputs = [port("x0", ["batch", "new", width]), port("mask", ["batch", "total"], np.int64)]
    outputs = [f"x{layers}"]
    for i in range(layers):
        sizes = {
            f"in{i}": (width, (heads + 2 * groups) * depth),
            f"out{i}": (heads * depth, width),
            f"gain{i}": (width,),
        }
        weights |= {name: f32(random.normal(size=size) / np.sqrt(size[0])) for name, size in sizes.items()}
        past, present = ([f"{time}_{part}{i}" for part in "kv"] for time in ("past", "present"))
        inputs += [port(name, ["batch", groups, "past", depth]) for name in past]
        outputs += present
        operands = [f"qkv{i}", "", "", *past, "last32", "total32", "cos", "sin"]
        options = {"num_heads": heads, "kv_num_heads": groups, "do_rotary": 1}
        nodes += [
            node("MatMul", [f"x{i}", f"in{i}"], [f"qkv{i}"]),
            node("GroupQueryAttention", operands, [f"mixed{i}", *present], domain=DOMAIN, **options),
            node("MatMul", [f"mixed{i}", f"out{i}"], [f"y{i}"]),
            node(
                "SkipSimplifiedLayerNormalization",
                [f"y{i}", f"x{i}", f"gain{i}"],
                [f"x{i + 1}"],
                domain=DOMAIN,
            ),
        ]
    made = model(nodes, inputs, outputs, [weight(*item) for item in weights.items()])
    made.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    return made


def test_a_decoder_continues_from_its_own_caches(tensorsan, cases):
    made, total = decoder(cases.random, layers=2), 0
    caches = {f"past_{part}{i}": np.zeros((1, 2, 0, 16), f32) for part in "kv" for i in range(2)}
    for count in (5, 1, 3, 1):
        total += count
        feeds = caches | {"x0": cases.normal(1, count, 32), "mask": np.ones((1, total), np.int64)}
        outputs = tensorsan.run(made, feeds)
        assert_agree(outputs, by_onnxruntime(made, feeds))
        caches = {name: outputs[name.replace("past", "present")] for name in caches}
    assert not tensorsan.check(made, feeds).findings
    assert not tensorsan.check(made, feeds, "--as", "fp16").errors
    assert kernels_of(tensorsan, made, feeds).count("attention") == 2
