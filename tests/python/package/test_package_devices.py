"""The `devices` argument of `load`."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_builders import assert_same, model, node, port, values, weight

import tensorsan as ts
from tensorsan import backend
from tools import node_suite

pytestmark = pytest.mark.package

CORES = sorted(os.sched_getaffinity(0))
TWO = f"{CORES[0]},{CORES[-1]}"
TABLE = values(100, 8)
LOOKUP = model(
    [node("Gather", ["table", "ids"], ["y"], name="embed")],
    [port("ids", ["n"], np.int64)],
    weights=[weight("table", TABLE)],
)


def test_threads_share_the_devices():
    session = ts.load(LOOKUP, devices=TWO)
    assert session.threads == 2
    with ThreadPoolExecutor(4) as pool:
        for rows, outputs in enumerate(pool.map(lambda rows: session.run(np.arange(rows)), range(40))):
            assert_same(outputs["y"], TABLE[:rows])


def test_a_fault_names_its_row_of_the_whole_batch():
    with pytest.raises(ts.FindingError, match=r"embed, element \[3\]"):
        ts.load(LOOKUP, devices=TWO).run(np.array([0, 1, 2, 100]))


def with_open_batch(source):
    opened = copy.deepcopy(source)
    del opened.graph.value_info[:]
    for value in [*opened.graph.input, *opened.graph.output]:
        for size in value.type.tensor_type.shape.dim[:1]:
            size.dim_param = f"n{size.dim_value}"
    return opened


@pytest.mark.parametrize("change", [lambda source: source, with_open_batch], ids=["fixed", "open batch"])
def test_the_node_tests_of_onnx_pass_on_devices_as_they_do_without(change):
    def failure(case, **options):
        return node_suite.failure_of(case, lambda source: backend.prepare(change(source), **options).run)

    cases = node_suite.load_cases()
    failed = [(case, error) for case in cases if (error := failure(case, devices=TWO))]
    assert [f"{case.name}: {error}" for case, error in failed if not failure(case, threads=1)] == []
    assert len(failed) < len(cases) / 10


def test_refusals():
    with pytest.raises(ts.LimitError, match="do not fit"):
        ts.load(LOOKUP, devices=f"{CORES[0]}:1K")
    with pytest.raises(ts.InvalidError, match="'cuda' is not a set of cores"):
        ts.load(LOOKUP, devices="cuda")
    with pytest.raises(TypeError, match="devices is text"):
        ts.load(LOOKUP, devices=2)
