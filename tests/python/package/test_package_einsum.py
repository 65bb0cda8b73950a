"""Drawn equations, which the tuned path spells as products of matrices, against NumPy."""

import random

import numpy as np
import onnx
import pytest

import tensorsan

pytestmark = pytest.mark.package


def test_drawn_equations_match_numpy():
    dice, rng, helper = random.Random(0), np.random.default_rng(0), onnx.helper
    for _ in range(300):
        sizes = {letter: dice.randint(1, 4) for letter in "abcde"}
        terms = ["".join(dice.sample("abcde", dice.randint(0, 4))) for _ in range(dice.randint(1, 3))]
        used = sorted(set("".join(terms)))
        equation = f"{','.join(terms)}->{''.join(dice.sample(used, dice.randint(0, len(used))))}"
        arrays = {
            f"x{i}": rng.standard_normal([sizes[c] for c in term], np.float32) for i, term in enumerate(terms)
        }
        ports = [
            helper.make_tensor_value_info(name, 1, [c if c in "ab" else sizes[c] for c in term])
            for name, term in zip(arrays, terms, strict=True)
        ]
        nodes = [helper.make_node("Einsum", list(arrays), ["y"], equation=equation)]
        model = helper.make_model(
            helper.make_graph(nodes, "g", ports, [helper.make_tensor_value_info("y", 1, None)])
        )
        expected = np.einsum(equation, *arrays.values())
        np.testing.assert_allclose(
            tensorsan.run(model, arrays)["y"], expected, 1e-4, 1e-4, err_msg=equation, strict=True
        )
