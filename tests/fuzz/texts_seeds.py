"""Texts, each behind the letter of its parser in texts.cc."""

import re

from test_operators_random import Dice
from test_operators_text import random_pattern

from tools.paths import ROOT

GRAPHS = [
    r"""graph(%x: f32[batch, 2], %x#1: i64["a b", ?0, ?], %"12": bool[...]) {
      %0 = Constant f32[2] [1.5, -inf] from(weight "w")
      %"a/b" = Add(%x, %0) : f32[batch, 2] from("fc" op "Gemm" source "model.py:42" scope "head", input "x")
      %1 = Constant f32[3] [nan, -nan, nan(0x7f800001)]
      %2 = Constant u8[2] hex "00ff"
      %3 = Constant f8e5m2[2, 2] 0.5
      %4 = Constant string[2] ["\"\\\x1b", ""]
      %5 = NonZero(%x) : i64[2, max(0, ?s1) + floordiv(2*batch - 1, 3)*min(?0, 7, broadcast(?0, batch))]
      %6 = Clip(%x, _, %0) // A comment.
      return %"a/b", %5
    }""",
    """graph(%x: f32[n], %go: bool[], %trips: i64[]) {
      %y = If(%go)
        region() captures(%x) { %negated = Neg(%x) return %negated }
        region() captures(%same = %x: f32[n]) { return %same }
      %total, %rows = Loop(%trips, _, %y)
        region(%trip: i64[], %going, %sum) captures(%x) {
          %next = Concat(%sum, %x) {axis = 0}
          return %going, %next, %x
        }
      return %total, %rows
    }""",
    """graph(%a: f32[2, n, 3], %b: f32[3, 4], %s: string[n]) {
      %c = Einsum(%a, %b) {equation = "...ij, jk -> ...ik"}
      %d = Einsum(%a) {equation = "aab"}
      %left, %right = Split(%b) {axis = -1, num_outputs = 2} : f32[3, 2], f32[3, 2]
      %shape = Shape(%a)
      %e = ConstantOfShape(%shape) {value = f16[1] [1e-3]}
      %f = StringNormalizer(%s) {stopwords = ["a", "b"], is_case_sensitive = true}
      return %c, %d, %left, %e, %f
    }""",
]

SMALL_TEXTS = {
    "b": ["512M", "1.5 GiB", "2tb"],
    "d": ["batch=4\nlength=0", "x:2=224\na=b:c:1=7"],
    "l": ["net/model.py:42", "C:/model.py"],
    "n": [" +12 ", "-1.5e3", "INF", "nan", "18446744073709551615"],
    "p": [r"(?P<a>\x{e9}|\101)+(?im-s:^[^[:^digit:]\]-]{2,3}?$)\z" "\néAxy", r"\Aa\B(?<b>\t.)\b" "\na\tb"],
    "r": ["x=-2.5:2.5\nhalf=0:6e4", "a=b:c=0:30521\npixels=0:255\nflags=0:1", "words=0:1"],
    "s": [
        "\ufeff# known\nversion 1\n\noverflow  source=model.py:42 # Why.\r\nnan module=head.*[?] op=Div\n",
        'version\u00a01\r*\tnode="/head/Div 2"\r',
    ],
}


def graphs():
    yield from GRAPHS
    for path in sorted((ROOT / "tests/passes/cases").glob("*.ir")):
        yield from re.findall(r"^graph\(.*?^}", path.read_text(), re.MULTILINE | re.DOTALL)[::4]


def seeds():
    for graph in graphs():
        yield f"iversion 1\n{graph}".encode()
    for letter, texts in SMALL_TEXTS.items():
        for text in texts:
            yield (letter + text).encode()
    yield b"s" + "version 1\nnan op=Div\n".encode("utf-16")
    dice = Dice(0)
    for _ in range(20):
        yield f"p{random_pattern(dice)}\nab\né1 A".encode()
