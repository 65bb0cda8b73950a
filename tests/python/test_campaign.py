"""Faults planted in the zoo, and confirmed without tensorsan, are reported first and at the right node."""

from dataclasses import replace

import numpy as np
import pytest

from tools.campaign import faults, oracle
from tools.campaign.faults import PLANTERS, Fault, Proof
from tools.campaign.subject import Edit, Subject
from tools.campaign.trials import CAMPAIGN, REQUIRED_RATE, Batch, Trial, run
from tools.outputs import mismatches, read_npz
from tools.peers import load_onnxruntime
from tools.stepwise import Rounding
from tools.zoo.catalog import MODELS


def misses(trials):
    return [str(trial) for trial in trials if not trial.is_right]


@pytest.mark.zoo
@pytest.mark.heavy
@pytest.mark.usefixtures("tensorsan")
def test_the_whole_campaign():
    trials = list(run(CAMPAIGN))
    assert len(trials) >= 200
    assert {trial.model for trial in trials} == {batch.model for batch in CAMPAIGN}
    assert {trial.planter for trial in trials} == {planter.__name__ for planter in PLANTERS}
    assert len(misses(trials)) <= (1 - REQUIRED_RATE) * len(trials), "\n".join(misses(trials))


@pytest.mark.zoo
@pytest.mark.usefixtures("tensorsan")
@pytest.mark.parametrize("batch", [Batch("silero-vad", "small", 15), Batch("ocr-det", "small", 6)], ids=str)
def test_a_slice_of_the_campaign(batch):
    trials = list(run([batch]))
    assert len({trial.planter for trial in trials}) == batch.faults
    assert not misses(trials), "\n".join(misses(trials))


@pytest.fixture(scope="module")
def silero(tmp_path_factory):
    model = MODELS["silero-vad"]
    return Subject(model.fetch(), read_npz(model.inputs("small")), tmp_path_factory.mktemp("subject"))


@pytest.mark.zoo
def test_node_by_node_agrees_with_the_whole_graph(silero):
    expected = load_onnxruntime(MODELS["silero-vad"].fetch(), silero.feeds)()
    assert mismatches(silero.healthy(None).outputs, expected) == []


@pytest.mark.zoo
@pytest.mark.parametrize(
    "planter", [p for p in PLANTERS if p is not faults.bad_token], ids=lambda p: p.__name__
)
def test_the_oracle_confirms_no_fault_in_a_healthy_model(silero, planter):
    edit = Edit(silero, np.random.default_rng(0))
    fault = planter(edit)
    assert not oracle.confirms(Edit(silero, edit.rng), fault)


@pytest.mark.parametrize(
    ("rounding", "clamp", "expected"),
    [
        (Rounding("fp16"), False, [2048, 65504, np.inf, 0, -np.inf]),
        (Rounding("fp16"), True, [2048, 65504, 65504, 0, -np.inf]),
        (Rounding("fp16", bounded=False), False, [2048, 65504, 2**17, 2**-30, -np.inf]),
        (Rounding("bf16"), False, [2048, 65536, 2**17, 2**-30, -np.inf]),
    ],
)
def test_the_oracle_rounds(rounding, clamp, expected):
    values = np.array([2048.9, 65519, 2**17 + 9, 2**-30, -np.inf], np.float32)
    assert rounding(values, clamp=clamp).tolist() == expected


def test_only_a_first_error_of_the_right_kind_and_node_counts():
    right = {"node": "a", "kind": "nan", "severity": "error"}
    trial = Trial("model", "planter", "a", Fault(("nan",), ("a",), "a", Proof.NON_FINITE), 1, [right], "")
    assert trial.is_right
    for change in ({"node": "b"}, {"kind": "inf"}, {"severity": "note"}):
        assert not replace(trial, findings=[right | change, right]).is_right
    assert not replace(trial, findings=[]).is_right
    assert not replace(trial, status=-11).is_right
