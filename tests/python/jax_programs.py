"""Functions to export from JAX: three models, and a sweep of its primitives. Importing this needs JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

NHWC = ("NHWC", "HWIO", "NHWC")


def drawer(seed):
    generator = np.random.default_rng(seed)
    return lambda *shape, scale=1.0: (generator.standard_normal(shape) * scale).astype(np.float32)


def cnn(side=16, width=8):
    """A residual block, an inverted one, batch norms and both pools."""
    draw = drawer(0)
    stem, wide = draw(3, 3, 3, width, scale=0.2), 4 * width
    first, second = (draw(3, 3, width, width, scale=(9 * width) ** -0.5) for _ in range(2))
    expand, depthwise = draw(1, 1, width, wide, scale=width**-0.5), draw(3, 3, 1, wide, scale=0.3)
    head, bias = draw(wide, 10, scale=0.3), draw(10)
    norms = [(draw(n), draw(n) ** 2 + 0.5, draw(n), draw(n)) for n in (width, width, width, wide, wide)]

    def layer(x, kernel, norm, stride=1, groups=1):
        mean, variance, scale, shift = norms[norm]
        x = lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", None, None, NHWC, groups)
        return (x - mean) * (lax.rsqrt(variance + 1e-5) * scale) + shift

    def model(image):
        x = jax.nn.relu(layer(image, stem, 0, stride=2))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        x = jax.nn.relu(x + layer(jax.nn.relu(layer(x, first, 1)), second, 2))
        x = jax.nn.silu(layer(jax.nn.relu6(layer(x, expand, 3)), depthwise, 4, groups=wide))
        x = lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4
        return jax.nn.log_softmax(x.mean((1, 2)) @ head + bias)

    return model, [draw(2, side, side, 3)]


def attend_by_einsum(q, k, v):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1]).astype(np.float32)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)


def attend_causally(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


ATTENTIONS = {"einsum": attend_by_einsum, "library": jax.nn.dot_product_attention, "causal": attend_causally}


def transformer(attention="einsum", length=6, width=16, heads=2, depth=2, batch=2):
    draw = drawer(1)
    table, positions = draw(50, width), draw(length, width)
    scale, size = width**-0.5, width // heads
    layers = [
        {
            "qkv": [draw(width, heads, size, scale=scale) for _ in range(3)],
            "out": draw(heads, size, width, scale=scale),
            "up": (draw(width, 4 * width, scale=scale), draw(4 * width)),
            "down": (draw(4 * width, width, scale=scale / 2), draw(width)),
            "norms": [(draw(width), draw(width)) for _ in range(2)],
        }
        for _ in range(depth)
    ]

    def norm(x, gain, shift):
        centred = x - x.mean(-1, keepdims=True)
        return centred * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * gain + shift

    def model(ids):
        x = jnp.take(table, ids, axis=0) + positions
        for i, layer in enumerate(layers):
            h = norm(x, *layer["norms"][0])
            h = ATTENTIONS[attention](*(jnp.einsum("btc,chd->bthd", h, w) for w in layer["qkv"]))
            x = x + jnp.einsum("bthd,hdc->btc", h, layer["out"])
            h = norm(x, *layer["norms"][1]) @ layer["up"][0] + layer["up"][1]
            x = x + jax.nn.gelu(h, approximate=i % 2 == 0) @ layer["down"][0] + layer["down"][1]
        return x @ table.T

    return model, [np.random.default_rng(2).integers(0, 50, (batch, length), np.int32)]


def lstm(length=7, width=8):
    draw = drawer(3)
    weights, bias = draw(2 * width, 4 * width, scale=width**-0.5), draw(4 * width)

    def cell(state, row):
        i, f, g, o = jnp.split(jnp.concatenate([row, state[0]], -1) @ weights + bias, 4, -1)
        memory = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        hidden = jax.nn.sigmoid(o) * jnp.tanh(memory)
        return (hidden, memory), hidden

    return lambda rows: lax.scan(cell, (jnp.zeros((2, width)),) * 2, rows), [draw(length, 2, width)]


draw = drawer(4)
X, Y, CUBE, IMAGE = draw(3, 5), draw(3, 5), draw(4, 5, 6), draw(2, 7, 6, 4)
KERNEL = draw(3, 2, 4, 6)
ODD = np.float32([0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, 0.49999997, 8388609, np.inf, -np.inf, np.nan])
INTEGERS = np.int32([[7, -7, 0, 100, -(2**31)], [3, 3, -5, 2**31 - 1, 1], [2, 2, 31, 32, 40]])
TIES = np.int32([[2, 1, 2, 0, 1, 2, 0], [5, 5, 5, 1, 1, 9, -3]])
ROWS, TWO = np.int32([2, 0, -1]), np.int32(2)
KEY = np.uint32([1, 2])


def each(module, names):
    return lambda *x: [getattr(module, name)(*x) for name in names.split()]


def convolve(strides=(1, 1), padding="SAME", spread=None, dilation=None, groups=1, batch_groups=1):
    return lambda x, w: lax.conv_general_dilated(
        x, w[:, :, : 4 // groups], strides, padding, spread, dilation, NHWC, groups, batch_groups
    )


def pool(initial, combine, size, strides, padding, *dilations):
    return lambda x: lax.reduce_window(x, initial, combine, size, strides, padding, *dilations)


def gradient(function):
    return lambda *x: jax.grad(lambda *y: jnp.sin(function(*y)).sum(), range(len(x)))(*x)


def nested_loops(x):
    def outer(total, matrix):
        inner = lax.scan(lambda c, row: (c * 0.5 + row, c.sum()), total, matrix)
        return lax.cond(inner[0][0] > 0, lambda: inner[0], lambda: -inner[0]), inner[1]

    return lax.scan(outer, x[0, 0], x)


def printing(x):
    jax.debug.print("{}", x[0, 0])
    return lax.optimization_barrier(jax.checkpoint(jnp.sin)(x))


# These run on values that make no fault, so `check` must find no error in them.
HEALTHY = {
    "unary": (each(jnp, "abs negative sign exp expm1 exp2 sin cos tan tanh sinh cosh arctan arcsinh"), X),
    "positive": (each(jnp, "log log1p log2 sqrt cbrt reciprocal square"), X**2 + 0.1),
    "inverse": (lambda x: (jnp.arcsin(x), jnp.arccos(x), jnp.arctanh(x), jnp.arccosh(x + 2)), np.tanh(X)),
    "binary": (each(jnp, "add subtract multiply divide maximum minimum fmod mod arctan2 logaddexp"), X, Y),
    "powers": (lambda x, y: (jnp.abs(x) ** y, x**3, x**-2, lax.rsqrt(x * x), jnp.hypot(x, y)), X, Y),
    "activations": (each(jax.nn, "relu relu6 sigmoid silu gelu softplus elu selu hard_swish leaky_relu"), X),
    "exact gelu": (lambda x: jax.nn.gelu(x, approximate=False), 3 * X),
    "softmax": (
        lambda x: [f(x, a) for f in (jax.nn.softmax, jax.nn.log_softmax) for a in (0, 1, (0, 2))],
        CUBE,
    ),
    "logsumexp": (
        lambda x: (special.logsumexp(x, 1), jax.nn.standardize(x), jax.nn.one_hot(x.argmax(0), 4)),
        X,
    ),
    "erf": (lambda x: (lax.erf(x), jnp.log(lax.erfc(x))), np.linspace(-4, 9, 40, dtype=np.float32)),
    "erf_inv": (lax.erf_inv, np.float32([0, 1e-6, -0.3, 0.9, 0.999, -0.9999])),
    "gamma": (each(lax, "lgamma digamma"), np.float32([1e-3, 0.4, 1, 2, 3.5, 100, 1e6, -0.5, -3.3])),
    "integers": (each(jnp, "floor_divide mod maximum bitwise_and bitwise_or bitwise_xor"), *INTEGERS[:2]),
    "shifts": (each(lax, "shift_left shift_right_logical shift_right_arithmetic"), *INTEGERS[::2]),
    "bits": (each(lax, "population_count clz bitwise_not sign"), INTEGERS),
    "narrow bits": (each(lax, "population_count clz"), INTEGERS.astype(np.int8)),
    "bools": (
        lambda a, b: (a & b, a | b, a ^ b, ~a, a < b, a == b, a.all(0), a.any(), a.sum()),
        X > 0,
        Y > 0,
    ),
    "casts": (lambda x: [(x * 9).astype(t).astype("f") for t in ("i1", "i4", "?", "f2", jnp.bfloat16)], X),
    "float8": (lambda x: [x.astype(t).astype("f") for t in (jnp.float8_e4m3fn, jnp.float8_e5m2)], X),
    "bitcast": (lambda x: [lax.bitcast_convert_type(x, t) for t in ("i4", "u1", "i2")], X),
    "bitcast up": (lambda x: lax.bitcast_convert_type(x, "i4"), INTEGERS[:, :4].astype(np.int8)),
    "clamp": (lambda x, y: (lax.clamp(-0.5, x, 0.5), lax.clamp(y, x, y + 1), jnp.where(x > y, x, 2)), X, Y),
    "broadcasts": (lambda x: (jnp.broadcast_to(x[:, None], (2, 3, 4, 5)), jnp.tile(x, (2, 3)), x[0] + x), X),
    "constants": (lambda x: (jnp.ones((2, 3)), jnp.eye(3), jnp.tril(x), x, x, np.eye(20, dtype=bool)), X),
    "moves": (lambda x: (x.transpose(2, 0, 1), x.reshape(10, -1), x[1:, ::2, ::-1], jnp.roll(x, 2, 1)), CUBE),
    "joins": (lambda x, y: (jnp.concatenate([x, y, x], 1), jnp.stack([x, y], 1), jnp.repeat(x, 2, 0)), X, Y),
    "pads": (lambda x: (lax.pad(x, 7.0, [(1, -1, 2), (-2, 3, 1)]), jnp.pad(x, 2, "reflect")), X),
    "empty": (lambda x: (x[:0].sum(0), x[:0].T @ x[:0], jnp.pad(x[:0], 1), x[:, 2:2].reshape(0, 7)), X),
    "products": (lambda x, y: (x @ y.T, x[0] @ y[0], x @ y[0], jnp.outer(x, y), Y @ x[0], Y.T @ x), X, Y),
    "einsums": (lambda x: [jnp.einsum(e, x, x) for e in ("abc,dbc->ad", "abc,abd->bdc", "abc,abc->b")], CUBE),
    "wide products": (
        lambda x, y: [
            lax.dot(x.astype(t), y.T.astype(t), preferred_element_type=wide)
            for t, wide in (("i1", "i4"), (jnp.bfloat16, "f4"))
        ],
        30 * X,
        30 * Y,
    ),
    "convolution": (convolve((2, 1), dilation=(1, 2)), IMAGE, KERNEL),
    "grouped convolution": (convolve(padding=[(-1, 2), (3, 0)], groups=2), IMAGE, KERNEL),
    "transposed convolution": (convolve(padding=[(1, 3), (0, 1)], spread=(2, 3)), IMAGE, KERNEL),
    "spread convolution": (convolve((2, 1), [(4, 1), (0, 0)], spread=(3, 2), groups=2), IMAGE, KERNEL),
    "batch groups": (convolve(batch_groups=2), IMAGE, KERNEL),
    "convolution gradients": (gradient(convolve((2, 2), groups=2)), IMAGE, KERNEL),
    "integer convolution": (convolve(), (IMAGE * 9).astype("i4"), (KERNEL * 9).astype("i4")),
    "other ranks": (
        lambda x: [lax.conv(y, y, (1,) * (y.ndim - 2), "SAME") for y in (x[0, 0], x[0], x[None])],
        IMAGE,
    ),
    "reductions": (lambda x: [f(x, a) for f in (jnp.sum, jnp.max, jnp.min) for a in (None, 1, (0, 2))], CUBE),
    "statistics": (lambda x: (x.prod(1), x.std(0), x.max(1, initial=1.0), jnp.median(x, 1)), X),
    "argmax": (lambda x, t: (x.argmax(1), x.argmin(0), x.argmax(), t.argmax(1), (t > 1).argmin(1)), X, TIES),
    "reducers": (lambda t: (lax.reduce(t, 5, lax.bitwise_xor, [1]), lax.reduce(t, 5, lax.add, [0])), TIES),
    "paired reducer": (
        lambda x: lax.reduce((x, x), (0.0, -9.0), lambda a, b: (a[0] + b[0], lax.max(a[1], b[1])), [0, 2]),
        CUBE,
    ),
    "cumulative": (
        lambda x: [
            f(x, 1, r) for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin) for r in (False, True)
        ],
        CUBE,
    ),
    "cumlogsumexp": (lambda x: lax.cumlogsumexp(x, 1), X),
    "max pool": (pool(-np.inf, lax.max, (1, 3, 2, 1), (1, 2, 1, 1), "SAME"), IMAGE),
    "sum pool": (pool(0.0, lax.add, (1, 1, 3, 2), (1, 1, 2, 2), "SAME"), IMAGE),
    "pool on all axes": (pool(0.0, lax.add, (2, 2, 3, 2), (1, 3, 1, 1), "VALID"), IMAGE),
    "dilated min pool": (pool(np.inf, lax.min, (2, 3), (1, 2), [(0, 1), (2, 0)], (1, 2), (2, 1)), X),
    "integer pool": (pool(0, lax.add, (1, 3), (1, 2), "SAME"), TIES),
    "pool gradient": (gradient(pool(-np.inf, lax.max, (1, 3, 2, 1), (1, 2, 1, 1), "SAME")), IMAGE.round()),
    "sorts": (lambda x, t: (x.sort(0), x.argsort(), t.argsort(), t.argsort(descending=True)), X, TIES),
    "two keys": (lambda t, x: lax.sort((t, x, t[::-1]), num_keys=2), TIES, draw(2, 7).round()),
    "top k": (lambda x: (lax.top_k(x, 2), lax.approx_max_k(x, 2), lax.approx_min_k(x, 1, 0)), X),
    "gathers": (
        lambda x, i: (x[i], x[:, i], x[i, i], x[i, :, i], x[i[:, None], i], x[1:3, i, ::2]),
        CUBE,
        ROWS,
    ),
    "take": (lambda x, i: (jnp.take(x, i, 1), jnp.take_along_axis(x, x.argsort(1), 1), x[ROWS]), CUBE, ROWS),
    "windows": (
        lambda x, i: jax.vmap(lambda m, k: lax.dynamic_slice(m, (k, k), (2, 3)))(x[:3], jnp.abs(i)),
        CUBE,
        ROWS,
    ),
    "dynamic slices": (lambda x, k: (x[k], x[:, k], lax.dynamic_slice(x, (k, 1, k), (2, 3, 4))), CUBE, TWO),
    "dynamic updates": (
        lambda x, k: [
            lax.dynamic_update_slice(x, u, s)
            for u, s in ((-x[:2], (k, 0, 0)), (x[:1, :2, :3], (1, k, k)), (-x, (0, 0, 0)))
        ],
        CUBE,
        TWO,
    ),
    "scatters": (
        lambda x, i: [getattr(x.at[i], f)(0.5) for f in ["set", "add", "subtract", "multiply", "min", "max"]],
        CUBE,
        ROWS,
    ),
    "scatter layouts": (
        lambda x, i: (x.at[:, i].set(x[:, :3]), x.at[i, 1:3, i].add(x[:3, :2, 0]), x.at[1:3, ::2].set(0)),
        CUBE,
        ROWS,
    ),
    "batched scatter": (lambda x, i: jax.vmap(lambda m, k: m.at[k].add(m[0]))(x[:3], i), CUBE, ROWS),
    "scatter region": (lambda x, i: x.at[i].apply(jnp.sin), X, ROWS),
    "dropped updates": (lambda x, i: (x.at[i * 3].set(x[:3]), x.at[i * 3, 1].add(1)), CUBE, ROWS),
    "segments": (lambda t: (jnp.bincount(t[0], length=4), jax.ops.segment_sum(t[1], t[0], 2)), TIES),
    "searches": (lambda x, y: (jnp.searchsorted(x[0].sort(), y), jnp.interp(y, x[0].sort(), x[1])), X, Y),
    "unique": (lambda t: (jnp.unique(t, size=8), jnp.nonzero(t, size=6)), TIES),
    "resize": (lambda x: [jax.image.resize(x, (2, 9, 4, 4), m) for m in ("nearest", "linear")], IMAGE),
    "gather gradient": (gradient(lambda x: x[ROWS, 1:4]), CUBE),
    "branches": (
        lambda x, k: [lax.switch(k - i, [jnp.sin, jnp.cos, jnp.abs], x) for i in range(-1, 4)],
        X,
        TWO,
    ),
    "while": (
        lambda x: lax.while_loop(lambda s: s[0].sum() < 99, lambda s: (s[0] * 2, s[1] + 1), (x * x, 0)),
        X,
    ),
    "no trips": (lambda x, k: lax.fori_loop(5, k, lambda i, s: s + i, x), X, TWO),
    "fori": (lambda x: lax.fori_loop(1, 4, lambda i, s: s.at[i].add(s[i - 1]), x), CUBE),
    "backward scan": (lambda x: lax.scan(lambda c, r: (c * r + 1, (c, r)), x[0], x, reverse=True), CUBE),
    "unrolled scan": (lambda x: lax.scan(lambda c, r: (c + r, c), x[0], x, unroll=2), X.T),
    "scan gradient": (gradient(lambda x: lax.scan(lambda c, r: (jnp.tanh(c * r), c), x[0], x)[1]), CUBE),
    "associative scan": (lambda x: lax.associative_scan(jnp.add, x, axis=1), X),
    "nested loops": (nested_loops, CUBE),
    "random": (
        lambda k: [f(k, shape=(3, 5)) for f in (jax.random.uniform, jax.random.normal, jax.random.bernoulli)],
        KEY,
    ),
    "more random": (
        lambda k: (
            jax.random.permutation(k, 9),
            jax.random.truncated_normal(k, -1, 2, (9,)),
            jax.random.split(k),
        ),
        KEY,
    ),
    "float8 product": (
        lambda x: lax.dot(*(y.astype(jnp.float8_e4m3fn) for y in (x, x.T)), preferred_element_type="f4"),
        X,
    ),
    "int4": (
        lambda x: (x.astype(jnp.int4).T.astype("i4"), x.astype(jnp.int4) < x[::-1].astype(jnp.int4)),
        2 * X,
    ),
    "skewed scans": (
        lambda x: [
            lax.fori_loop(0, 4, lambda i, s: lax.dynamic_update_index_in_dim(s, s[0] + 1, i, 0), x),
            lax.scan(lambda c, r: ((c[1], c[0] + r), (r, r, 1.0)), (x[0], x[1]), x),
            lax.scan(lambda c, _: (c + 2, c), 3, length=5),
        ],
        CUBE,
    ),
    "hints": (printing, X),
}

SPECIAL = {
    "rounding": (lambda x: (*each(jnp, "floor ceil round trunc isfinite isnan isinf")(x), lax.round(x)), ODD),
    "comparisons": (each(lax, "eq ne lt le gt ge max min atan2"), *np.meshgrid(ODD, ODD)),
    "next after": (lax.nextafter, *np.meshgrid(ODD[2:], ODD)),
    "poles": (
        lambda x: (lax.erf_inv(x), lax.erfc(x), lax.lgamma(x), lax.cbrt(x), lax.digamma(x[1:])[1:]),
        ODD,
    ),
    "precision": (
        lambda x: [lax.reduce_precision(x, *bits) for bits in ((5, 10), (8, 7), (4, 2), (8, 23))],
        np.concatenate([ODD, X[0], X[1] * 1e-5, X[2] * 1e5]),
    ),
    "sorting NaN": (
        lambda x: (x.sort(), x.argsort(), x.argmax(), x.argmin(), jnp.lexsort((x, x))),
        np.tile(ODD, 2),
    ),
    "clamped": (lambda x, i: (x[i * 9], x[i[0] * 9], lax.dynamic_update_slice(x, x[:2], (i[0], 0))), X, ROWS),
    "filled": (lambda x, i: jnp.take(x, i * 2, 0), X, ROWS),
    "masked softmax": (lambda x: jax.nn.softmax(x, where=x > 1), X),
}
