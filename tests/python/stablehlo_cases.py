"""Small StableHLO modules, each with inputs and the results that NumPy gives for them."""

import itertools
import math
import re
from dataclasses import dataclass

import numpy as np

ELEMENTS = {"float32": "f32", "float64": "f64", "int32": "i32", "int64": "i64", "uint8": "ui8", "bool": "i1"}


def type_of(array):
    array = np.asarray(array)
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{ELEMENTS[array.dtype.name]}>"


@dataclass
class Case:
    """In `body`, the inputs are %a, %b, ... and the results %r0, %r1, ...; $a and $r0 are their types."""

    body: str
    inputs: list
    expected: list
    functions: str = ""

    @property
    def feeds(self):
        return {f"arg{i}": x for i, x in enumerate(self.inputs)}

    @property
    def text(self):
        inputs = dict(zip("abcdefgh", map(type_of, self.inputs), strict=False))
        results = {f"r{i}": type_of(x) for i, x in enumerate(self.expected)}
        arguments = ", ".join(f"%{name}: ${name}" for name in inputs)
        text = f"""module @case {{
  func.func public @main({arguments}) -> ({", ".join(results.values())}) {{
{self.body.strip()}
    return {", ".join(f"%{name}" for name in results)} : {", ".join(results.values())}
  }}
{self.functions}
}}
"""
        return re.sub(r"\$(\w+)", lambda found: (inputs | results).get(found[1], f"tensor<{found[1]}>"), text)


def values(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def region(op):
    return f"({{ ^bb0(%p: $f32, %q: $f32): %s = stablehlo.{op} %p, %q : $f32 stablehlo.return %s : $f32 }})"


def integers(numbers):
    return f"array<i64: {', '.join(map(str, numbers))}>" if len(numbers) else "array<i64>"


X, Y = values(3, 4), values(3, 4, seed=1)
SOFTMAX = np.exp(X) / np.exp(X).sum(1, keepdims=True)

SCAN = """
    %zero = stablehlo.constant dense<0> : $i32
    %buffer = stablehlo.constant dense<9.0> : $a
    %w:4 = stablehlo.while(%rows = %a, %i = %zero, %sum = %b, %out = %buffer) : $a, $i32, $b, $a
    cond {
      %n = stablehlo.constant dense<TRIPS> : $i32
      %go = stablehlo.compare LT, %i, %n, SIGNED : ($i32, $i32) -> $i1
      stablehlo.return %go : $i1
    } do {
      %row = stablehlo.dynamic_slice %rows, %i, %zero, sizes = [1, 4] : ($a, $i32, $i32) -> $b
      %next = stablehlo.add %sum, %row : $b
      %written = stablehlo.dynamic_update_slice %out, %next, %i, %zero : ($a, $b, $i32, $i32) -> $a
      %one = stablehlo.constant dense<1> : $i32
      %j = stablehlo.add %i, %one : $i32
      stablehlo.return %rows, %j, %next, %written : $a, $i32, $b, $a
    }
    %r0, %r1 = stablehlo.optimization_barrier %w#3, %w#1 : $a, $i32
"""


def scan(trips):
    total, rows = Y[0].copy(), np.full_like(X, 9)
    for i in range(trips):
        total += X[min(i, 2)]
        rows[min(i, 2)] = total
    return Case(SCAN.replace("TRIPS", str(trips)), [X, Y[:1]], [rows, np.int32(trips)])


def branch(index):
    body = """%r0 = "stablehlo.case"(%b) (
      { stablehlo.return %a : $a },
      { %n = stablehlo.negate %a : $a stablehlo.return %n : $a },
      { %k = stablehlo.constant dense<2.0> : $a stablehlo.return %k : $a }) : ($b) -> $a"""
    return Case(body, [X, np.int32(index)], [{0: X, 1: -X}.get(index, np.full_like(X, 2))])


def sliced(start):
    body = """%c = stablehlo.constant dense<1> : $i32
    %r0 = stablehlo.dynamic_slice %a, %c, %b, sizes = [2, 2] : ($a, $b, $b) -> $r0"""
    return Case(body, [X, np.int32(start)], [X[1:, np.clip(start, 0, 2) :][:, :2]])


def updated(start):
    expected = X.copy()
    expected[np.clip(start, 0, 2), np.clip(start, 0, 2) :][:2] = Y[0, :2]
    body = "%r0 = stablehlo.dynamic_update_slice %a, %b, %c, %c : ($a, $b, $c, $c) -> $a"
    return Case(body, [X, Y[:1, :2], np.int32(start)], [expected])


def looked_up(ids):
    body = """%r0 = "stablehlo.gather"(%a, %b) <{dimension_numbers = #stablehlo.gather<offset_dims = [1],
      collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
      slice_sizes = array<i64: 1, 4>}> : ($a, $b) -> $r0"""
    return Case(body, [X, np.int32(ids)], [X[np.clip(ids, 0, 2)]])


CASES = {
    "arithmetic": Case(
        """%k = stablehlo.constant dense<[1.0, 2.0, 0x40400000]> : $3xf32
        %wide = stablehlo.broadcast_in_dim %k, dims = [0] : ($3xf32) -> $a
        %r0 = stablehlo.multiply %a, %wide : $a
        %less = stablehlo.compare LT, %a, %b, FLOAT : ($a, $b) -> $3x4xi1
        %r1 = stablehlo.select %less, %a, %wide : $3x4xi1, $a
        %r2 = "stablehlo.atan2"(%a, %b) : ($a, $b) -> $a
        %r3 = chlo.erfc %a : $a -> $a
        %r4 = chlo.lgamma %a : $a -> $a
        %r5 = stablehlo.constant dense<"0x0100000002000000"> : $2xi32""",
        [X, Y],
        [
            X * np.float32([[1], [2], [3]]),
            np.where(X < Y, X, np.float32([[1], [2], [3]])),
            np.arctan2(X, Y),
            np.float32(np.vectorize(math.erfc)(X)),
            np.float32(np.vectorize(math.lgamma)(X)),
            np.int32([1, 2]),
        ],
    ),
    "bits": Case(
        """%r0 = stablehlo.shift_right_logical %a, %b : $a
        %r1 = stablehlo.popcnt %a : $a
        %r2 = stablehlo.bitcast_convert %a : ($a) -> $r2""",
        [np.int32([-8, 5]), np.int32([1, 32])],
        [np.int32([2**31 - 4, 0]), np.int32([29, 2]), np.uint8([[248, 255, 255, 255], [5, 0, 0, 0]])],
    ),
    "movement": Case(
        """%r0 = stablehlo.transpose %a, dims = [1, 0] : ($a) -> $r0
        %r1 = stablehlo.slice %a [1:3, 0:4:3] : ($a) -> $r1
        %r2 = stablehlo.reverse %a, dims = [1] : $a
        %k = stablehlo.constant dense<7.0> : $f32
        %r3 = stablehlo.pad %r1, %k, low = [0, 1], high = [-1, 0], interior = [0, 1] : ($r1, $f32) -> $r3
        %i = stablehlo.iota dim = 1 : $a
        %r4 = stablehlo.concatenate %a, %i, dim = 0 : ($a, $a) -> $r4
        %r5 = stablehlo.broadcast_in_dim %a, dims = [2, 0] : ($a) -> $r5""",
        [X],
        [
            X.T,
            X[1:, ::3],
            X[:, ::-1],
            np.float32([[7, X[1, 0], 7, X[1, 3]]]),
            np.float32([*X, *[range(4)] * 3]),
            np.stack([X.T] * 2, 1),
        ],
    ),
    "softmax": Case(
        "%r0 = call @softmax(%a) : ($a) -> $a",
        [X],
        [SOFTMAX],
        """func.func private @softmax(%x: $a) -> $a {
        %low = stablehlo.constant dense<0xFF800000> : $f32
        %zero = stablehlo.constant dense<0.0> : $f32
        %0 = stablehlo.reduce(%x init: %low) applies stablehlo.maximum across dimensions = [1]
          : ($a, $f32) -> $3xf32
        %1 = stablehlo.broadcast_in_dim %0, dims = [0] : ($3xf32) -> $a
        %2 = stablehlo.subtract %x, %1 : $a
        %3 = stablehlo.exponential %2 : $a
        %4 = stablehlo.reduce(%3 init: %zero) applies stablehlo.add across dimensions = [1]
          : ($a, $f32) -> $3xf32
        %5 = stablehlo.broadcast_in_dim %4, dims = [0] : ($3xf32) -> $a
        %6 = stablehlo.divide %3, %5 : $a
        return %6 : $a
      }""",
    ),
    "last maximum": Case(
        """%i = stablehlo.iota dim = 1 : $2x5xi32
        %low = stablehlo.constant dense<0xFF800000> : $f32
        %none = stablehlo.constant dense<-1> : $i32
        %r0, %r1 = stablehlo.reduce(%a init: %low), (%i init: %none) across dimensions = [1]
          : ($a, $2x5xi32, $f32, $i32) -> ($r0, $r1)
        reducer(%x: $f32, %y: $f32) (%j: $i32, %k: $i32) {
          %wins = stablehlo.compare GT, %x, %y : ($f32, $f32) -> $i1
          %v = stablehlo.select %wins, %x, %y : $i1, $f32
          %p = stablehlo.select %wins, %j, %k : $i1, $i32
          stablehlo.return %v, %p : $f32, $i32
        }""",
        [np.float32([[1, 3, 2, 3, 0], [4, 4, 1, 0, 4]])],
        [np.float32([3, 4]), np.int32([3, 4])],
    ),
    "sort": Case(
        """%r0, %r1 = "stablehlo.sort"(%a, %b) <{dimension = 0 : i64, is_stable = true}> ({
        ^bb0(%p: $i32, %q: $i32, %x: $f32, %y: $f32):
          %first = stablehlo.compare GT, %p, %q : ($i32, $i32) -> $i1
          stablehlo.return %first : $i1
        }) : ($a, $b) -> ($a, $b)
        %r2, %r3 = chlo.top_k(%b, k = 2) : $b -> ($r2, $r3)""",
        [np.int32([1, 2, 1, 3, 2, 0, 1]), np.arange(7, dtype="f")],
        [
            np.int32([3, 2, 2, 1, 1, 1, 0]),
            np.float32([3, 1, 4, 0, 2, 6, 5]),
            np.float32([6, 5]),
            np.int32([6, 5]),
        ],
    ),
    "while": Case(
        """%r0 = stablehlo.while(%x = %a) : $a
        cond { %go = stablehlo.compare LT, %x, %b : ($a, $a) -> $i1 stablehlo.return %go : $i1 }
        do { %y = stablehlo.add %x, %x : $a stablehlo.return %y : $a }""",
        [np.float32(3), np.float32(100)],
        [np.float32(192)],
    ),
    "if": Case(
        '%r0 = "stablehlo.if"(%c) ({ stablehlo.return %a : $a }, { stablehlo.return %b : $a }) : ($c) -> $a',
        [X, Y, np.bool_(False)],
        [Y],
    ),
    "wrapped": Case(
        """%s = stablehlo.custom_call @Sharding(%a) {mhlo.sharding = "{replicated}"} : ($a) -> $a
        %r0 = stablehlo.custom_call @mhlo.erf(%s) : ($a) -> $a
        %r1 = stablehlo.composite "my.negate" %a {decomposition = @negate} : ($a) -> $a""",
        [X],
        [np.float32(np.vectorize(math.erf)(X)), -X],
        "func.func private @negate(%x: $a) -> $a { %y = stablehlo.negate %x : $a return %y : $a }",
    ),
    **{f"scan of {trips}": scan(trips) for trips in (0, 2, 3, 5)},
    **{f"case {index}": branch(index) for index in (-1, 0, 1, 2, 3)},
    **{f"slice at {start}": sliced(start) for start in (-1, 1, 3)},
    **{f"update at {start}": updated(start) for start in (-1, 1, 3)},
    "lookup": looked_up([2, -1, 0, 3]),
}


# The drawn cases follow the specification's definitions, element by element.


def some_axes(dice, rank, count):
    return [int(axis) for axis in dice.permutation(rank)[:count]]


def drawn_product(dice):
    groups = [list(letters[: dice.integers(3)]) for letters in ("ab", "cd", "ef", "gh")]
    batch, summed, rows, columns = groups
    sizes = {letter: dice.integers(1, 4) for letter in "abcdefgh"}
    sides = ["".join(dice.permutation(batch + summed + free)) for free in (rows, columns)]
    x, y = (values(*(sizes[letter] for letter in side), seed=len(side)) for side in sides)
    result = batch + [letter for letter in "".join(sides) if letter in rows + columns]
    paired = [
        " x ".join(str([side.index(letter) for letter in group]) for side in sides) for group in groups[:2]
    ]
    body = f"%r0 = stablehlo.dot_general %a, %b, batching_dims = {paired[0]}, contracting_dims = {paired[1]}"
    return Case(
        body + " : ($a, $b) -> $r0", [x, y], [np.einsum(f"{','.join(sides)}->{''.join(result)}", x, y)]
    )


def spread(x, axis, dilation, before, after, fill):
    length = (x.shape[axis] - 1) * dilation + 1
    shape = list(x.shape)
    shape[axis] = length + 20
    wide = np.full(shape, fill, x.dtype)
    np.moveaxis(wide, axis, 0)[10 : 10 + length : dilation] = np.moveaxis(x, axis, 0)
    return wide.take(range(10 - before, 10 + length + after), axis)


def slide(dice, x, axes, fill):
    """Draws a window. Gives its attributes, and all windows, with their own axes last."""
    sizes, strides = dice.integers(1, 4, len(axes)), dice.choice([1, 1, 2], len(axes))
    spreads, dilations = dice.choice([1, 1, 1, 2], (2, len(axes)))
    pads = dice.choice([-1, 0, 0, 0, 1, 1, 1, 3], (len(axes), 2))
    for i, axis in enumerate(axes):
        x = spread(x, axis, spreads[i], *pads[i], fill)
    windows = np.lib.stride_tricks.sliding_window_view(x, (sizes - 1) * dilations + 1, axes)
    steps = [strides[axes.index(axis)] if axis in axes else 1 for axis in range(x.ndim)] + list(dilations)
    return sizes, strides, spreads, dilations, pads, windows[tuple(slice(None, None, step) for step in steps)]


def drawn_convolution(dice):
    count, groups = dice.integers(1, 3), dice.integers(1, 3)
    x = values(2, 2 * groups, *[7] * count)
    sizes, strides, spreads, dilations, pads, windows = slide(dice, x, list(range(2, 2 + count)), 0)
    kernel, flips = values(3 * groups, 2, *sizes), dice.random(count) < 0.3
    flipped = np.flip(kernel, tuple(2 + np.flatnonzero(flips)))
    places, taps = "xy"[:count], "uv"[:count]
    parts = zip(np.split(windows, groups, 1), np.split(flipped, groups), strict=True)
    result = np.concatenate([np.einsum(f"bi{places}{taps},oi{taps}->bo{places}", *part) for part in parts], 1)
    orders = [dice.permutation(2 + count) for _ in range(3)]
    layouts = [
        f"[{', '.join((ends + '01')[i] for i in order)}]"
        for ends, order in zip(("bf", "oi", "bf"), orders, strict=True)
    ]
    body = f"""%r0 = stablehlo.convolution(%a, %b) dim_numbers = {layouts[0]}x{layouts[1]}->{layouts[2]},
      window = {{stride = {strides.tolist()}, pad = {pads.tolist()}, lhs_dilate = {spreads.tolist()},
      rhs_dilate = {dilations.tolist()}, reverse = {str(flips.tolist()).lower()}}}
      {{batch_group_count = 1 : i64, feature_group_count = {groups} : i64}} : ($a, $b) -> $r0"""
    return Case(body, [x.transpose(orders[0]), kernel.transpose(orders[1])], [result.transpose(orders[2])])


def drawn_window(dice):
    x = values(*[7] * dice.integers(1, 3))
    op, reduce, initial = [("add", np.sum, 0), ("maximum", np.max, -np.inf), ("minimum", np.min, np.inf)][
        dice.integers(3)
    ]
    sizes, strides, spreads, dilations, pads, windows = slide(dice, x, list(range(x.ndim)), initial)
    body = f"""%k = stablehlo.constant dense<0x{np.float32(initial).view("u4"):08X}> : $f32
    %r0 = "stablehlo.reduce_window"(%a, %k) <{{window_dimensions = {integers(sizes)},
      window_strides = {integers(strides)}, base_dilations = {integers(spreads)},
      window_dilations = {integers(dilations)}, padding = dense<{pads.tolist()}> : ${x.ndim}x2xi64}}>
      {region(op)} : ($a, $f32) -> $r0"""
    return Case(body, [x], [reduce(windows, tuple(range(x.ndim, 2 * x.ndim)))])


class Indexing:
    """Dimension numbers, and indices of which some are out of range."""

    def __init__(self, dice):
        self.shape = dice.integers(1, 5, dice.integers(1, 5))
        rank = len(self.shape)
        batch = list(dice.integers(1, 4, dice.integers(3)))
        self.paired = some_axes(dice, rank, dice.integers(min(len(batch), rank - 1) + 1))
        self.partners = some_axes(dice, len(batch), len(self.paired))
        for axis, partner in zip(self.paired, self.partners, strict=True):
            batch[partner] = self.shape[axis]
        others = [axis for axis in some_axes(dice, rank, rank) if axis not in self.paired]
        self.indexed = others[: dice.integers(1, len(others) + 1)]
        self.collapsed = sorted(axis for axis in others if dice.random() < 0.4)
        self.spanned = sorted(set(others) - set(self.collapsed))
        self.sizes = np.array(
            [dice.integers(1, n + 1) if i in self.spanned else 1 for i, n in enumerate(self.shape)]
        )
        self.starts = dice.integers(-1, 2, (*batch, len(self.indexed)), np.int32) + (
            dice.random((*batch, 1)) < 0.7
        )
        self.vector = int(dice.integers(len(batch) + 1))
        self.window = sorted(some_axes(dice, len(batch) + len(self.spanned), len(self.spanned)))
        self.batch = batch

    def numbers(self, *keys):
        lists = [
            self.window,
            self.collapsed,
            self.indexed,
            self.paired,
            [p + (p >= self.vector) for p in self.partners],
        ]
        named = [f"{key} = {numbers}" for key, numbers in zip(keys, lists, strict=True)]
        return f"{', '.join(named)}, index_vector_dim = {self.vector}"

    def indices(self):
        return np.moveaxis(self.starts, -1, self.vector)

    def corners(self):
        for place in itertools.product(*map(range, self.batch)):
            corner = np.zeros_like(self.shape)
            corner[self.indexed] = self.starts[place]
            corner[self.paired] = [place[partner] for partner in self.partners]
            yield place, corner

    def box(self, corner):
        return tuple(slice(start, start + size) for start, size in zip(corner, self.sizes, strict=True))

    def arranged(self, windows):
        windows = windows.reshape(*self.batch, *self.sizes[self.spanned], 1)[..., 0]
        return np.moveaxis(windows, range(len(self.batch), windows.ndim), self.window)


def drawn_gather(dice):
    how = Indexing(dice)
    x, windows = values(*how.shape), np.zeros((*how.batch, *how.sizes), "f")
    for place, corner in how.corners():
        windows[place] = x[how.box(np.clip(corner, 0, how.shape - how.sizes))]
    numbers = how.numbers(
        "offset_dims",
        "collapsed_slice_dims",
        "start_index_map",
        "operand_batching_dims",
        "start_indices_batching_dims",
    )
    body = f"""%r0 = "stablehlo.gather"(%a, %b) <{{dimension_numbers = #stablehlo.gather<{numbers}>,
      slice_sizes = {integers(how.sizes)}}}> : ($a, $b) -> $r0"""
    return Case(body, [x, how.indices()], [how.arranged(windows)])


def drawn_scatter(dice):
    how = Indexing(dice)
    x, updates = values(*how.shape), values(*how.batch, *how.sizes, seed=1)
    op, combine = [("add", np.add), ("maximum", np.maximum), ("divide", np.divide)][dice.integers(3)]
    result = x.copy()
    for place, corner in how.corners():
        if np.all((corner >= 0) & (corner + how.sizes <= how.shape)):
            result[how.box(corner)] = combine(result[how.box(corner)], updates[place])
    numbers = how.numbers(
        "update_window_dims",
        "inserted_window_dims",
        "scatter_dims_to_operand_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
    )
    body = f"""%r0 = "stablehlo.scatter"(%a, %b, %c)
      <{{scatter_dimension_numbers = #stablehlo.scatter<{numbers}>}}>
      {region(op)} : ($a, $b, $c) -> $a"""
    return Case(body, [x, how.indices(), how.arranged(updates)], [result])


FAMILIES = {
    "dot_general": drawn_product,
    "convolution": drawn_convolution,
    "reduce_window": drawn_window,
    "gather": drawn_gather,
    "scatter": drawn_scatter,
}


def drawn(family, seed):
    return FAMILIES[family](np.random.default_rng(seed))
