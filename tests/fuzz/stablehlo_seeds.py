"""The modules that the tests write and draw, and those that they expect to be refused."""

import stablehlo_cases as cases
import test_stablehlo as tests

DRAWS = 12
LARGEST = 8192


def seeds():
    texts = [case.text for case in cases.CASES.values()]
    texts += [cases.drawn(family, seed).text for family in cases.FAMILIES for seed in range(DRAWS)]
    texts += [tests.LOCATED.replace("INNER", 'fused["a.py":1:2, #flax]')]
    texts += [text for text, _ in tests.BAD_FILES.values() if len(text) <= LARGEST]
    for text in texts:
        yield text if isinstance(text, bytes) else text.encode()
