"""The operators that read and make text."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_builders import assert_refused, assert_same, model, node, port
from test_operators_random import Dice
from test_operators_specialized import on_peer


def on_strings(nodes, outputs=("y",)):
    return model(nodes, [port("x", ["n"], object)], outputs, opset=20)


def random_pattern(dice, depth=2):
    atoms = ["a", "b", "é", ".", r"\d", r"\W", r"\.", "[^a]", "[a-b1]", r"[\s\d]", "[[:upper:]]", r"\x61"]
    parts = []
    for _ in range(dice.between(0, 3)):
        nests = depth > 0 and dice.flag()
        atom = (
            f"({dice.pick('', '?:', '?i:', '?s:')}{random_pattern(dice, depth - 1)})"
            if nests
            else dice.pick(*atoms)
        )
        parts += [atom, dice.pick("", "", "*", "+", "?", "*?", "{2}", "{0,2}", "{1,}")]
        parts.append(dice.pick(*[""] * 9, "|", "|", "^", "$", r"\b"))
    return "".join(parts)


def test_patterns_match_as_in_onnx_runtime(tensorsan):
    dice = Dice(3)
    texts = ["".join(dice.pick(*"aabA1éÉ. \n") for _ in range(dice.between(0, 4))) for _ in range(150)]
    patterns = [random_pattern(dice) for _ in range(150)]
    nodes = [node("RegexFullMatch", ["x"], [f"y{i}"], pattern=pattern) for i, pattern in enumerate(patterns)]
    source = on_strings(nodes, [made.output[0] for made in nodes])
    expected = on_peer(source, {"x": np.array(texts, object)})
    assert 0.05 < np.mean(expected) < 0.5
    for pattern, ours, theirs in zip(
        patterns, tensorsan.run(source, {"x": np.array(texts)}).values(), expected, strict=True
    ):
        np.testing.assert_array_equal(ours, theirs, pattern)


def test_matching_does_not_backtrack(tensorsan):
    source = on_strings([node("RegexFullMatch", ["x"], ["y"], pattern="(a*)*(a|aa)+b")])
    assert tensorsan.run(source, {"x": np.array(["a" * 5000, "a" * 5000 + "b"])})["y"].tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    "pattern",
    [
        "(a",
        "a)",
        "[a",
        "*",
        "a**",
        "[b-a]",
        "a{2,1}",
        "\\",
        r"(a)\1",
        r"\pL",
        "(?=a)",
        "(a{999}){999}",
        "(" * 999,
    ],
    ids=lambda pattern: pattern[:9],
)
def test_a_bad_pattern_is_refused(tensorsan, pattern):
    source = on_strings([node("RegexFullMatch", ["x"], ["y"], pattern=pattern)])
    assert_refused(tensorsan.raw("inspect", tensorsan.save(source)), "in the pattern")


@pytest.mark.parametrize(
    "numbers",
    [
        np.float32([0.1, -3e38, 1e-45, np.inf, -np.inf, np.nan]),
        np.float64([np.pi]),
        np.uint64([2**64 - 1]),
        np.int64([1 - 2**63]),
        np.array([True, False]),
    ],
    ids=lambda numbers: numbers.dtype.name,
)
def test_numbers_come_back_from_text(tensorsan, tmp_path, numbers):
    nodes = [node("Cast", ["x"], ["text"], to=TensorProto.STRING), node("CastLike", ["text", "x"], ["y"])]
    source = tensorsan.save(model(nodes, [port("x", ["n"], numbers.dtype)], ["text", "y"]))
    assert tensorsan.raw("opt", source, "-o", tmp_path / "copy.onnx").returncode == 0
    onnx.checker.check_model(tmp_path / "copy.onnx", full_check=True)
    for path in source, tmp_path / "copy.onnx":
        outputs = tensorsan.run(path, {"x": numbers})
        assert_same(outputs["y"], numbers)
        assert_same(
            np.array([float(text) for text in outputs["text"]], np.float32), numbers.astype(np.float32)
        )


def test_text_that_is_no_number_is_named(tensorsan):
    source = on_strings([node("Cast", ["x"], ["y"], to=TensorProto.INT32)])
    assert tensorsan.run(source, {"x": np.array([" +7 ", "-100.5", "1E3"])})["y"].tolist() == [7, -100, 1000]
    result = tensorsan.raw(
        "run", tensorsan.save(source), *tensorsan.input_flags({"x": np.array(["1", "2x"])})
    )
    assert result.returncode == 2
    assert "element 1 is '2x'" in result.stderr


@pytest.mark.parametrize("flags", [[], ["--reference"]])
def test_a_pipeline_counts_words(tensorsan, flags):
    counting = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "mode": "TF"}
    pool = {"pool_strings": ["été", "b", "été", "b"], "ngram_counts": [0, 2], "ngram_indexes": [2, 1, 0]}
    nodes = [
        node("StringNormalizer", ["x"], ["kept"], case_change_action="LOWER", stopwords=["Ünd"]),
        node("StringSplit", ["kept"], ["words", "counts"]),
        node("TfIdfVectorizer", ["words"], ["y"], **counting, **pool),
    ]
    lines = ["ÉTÉ b  été B c", "üND", " b\tété"]
    outputs = tensorsan.run(on_strings(nodes, ["counts", "y"]), {"x": np.array(lines)}, *flags)
    assert outputs["counts"].tolist() == [5, 2]
    assert outputs["y"].tolist() == [[2, 2, 2], [0, 1, 1]]
    assert not tensorsan.check(on_strings(nodes), {"x": np.array(lines)}).findings


@pytest.mark.parametrize(("number", "flags", "kind"), [(-1, [], "nan"), (1e6, ["--as", "fp16"], "overflow")])
def test_a_fault_is_followed_through_text(tensorsan, number, flags, kind):
    nodes = [
        node("Sqrt", ["x"], ["root"]),
        node("Cast", ["root"], ["text"], to=TensorProto.STRING),
        node("Constant", [], ["sign"], value_string="-"),
        node("StringConcat", ["sign", "text"], ["negated"]),
        node("Cast", ["negated"], ["y"], to=TensorProto.FLOAT),
    ]
    report = tensorsan.check(model(nodes, [port("x", [2])], opset=20), {"x": np.float32([4, number])}, *flags)
    assert [finding["kind"] for finding in report.errors] == [kind]
