"""Decides, without tensorsan, whether a planted fault is real and harms an output."""

import math

import numpy as np

from tools.campaign.faults import Fault, Proof
from tools.campaign.subject import Edit
from tools.outputs import Array, Tensors, relative_error
from tools.stepwise import Rounding, Trace

# Twice the default of `check --tolerance`, so that no verdict hangs on rounding.
LEAST_HARM = 0.02


def _is_finite(trace: Trace) -> bool:
    return all(np.isfinite(output).all() for output in trace.outputs.values())


def _unpadded(output: Array, feeds: Tensors) -> Array:
    """Tokens are the last axis but one, in a KV cache too. A decoder's logits are for the last of them."""
    if "attention_mask" not in feeds or output.ndim < 3:
        return output
    real: Array = np.moveaxis(output, -2, 1)[feeds["attention_mask"][:, -output.shape[-2] :] == 1]
    return real


def harm(actual: Trace, ideal: Trace, feeds: Tensors) -> float:
    """The largest change of an output, as a share of its largest magnitude; infinite for a NaN.

    Finite values at padded tokens do not count: a row that is wholly masked depends on the mask's size,
    which every converter clamps.
    """
    if not _is_finite(actual):
        return math.inf
    return max(
        relative_error(_unpadded(actual.outputs[name], feeds), _unpadded(x, feeds))
        for name, x in ideal.outputs.items()
    )


def confirms(edit: Edit, fault: Fault) -> bool:
    evaluator = edit.subject.evaluator
    rounding = Rounding("fp16") if fault.proof is Proof.FP16 else None
    actual = evaluator.run(edit.model, edit.feeds, rounding)
    if fault.proof is Proof.REFUSAL or actual.refused:
        return fault.proof is Proof.REFUSAL and actual.refused == fault.witness

    if fault.ideal:
        ideal = evaluator.run(edit.model, edit.feeds, substitutes={fault.witness: fault.ideal})
        return not ideal.refused and _is_finite(ideal) and harm(actual, ideal, edit.feeds) > LEAST_HARM

    if fault.witness and actual.first_worse_than(edit.subject.healthy(rounding)) != fault.witness:
        return False
    if not _is_finite(actual) or fault.proof is Proof.NON_FINITE:
        return not _is_finite(actual)
    unbounded = evaluator.run(edit.model, edit.feeds, Rounding("fp16", bounded=False))
    return harm(actual, unbounded, edit.feeds) > LEAST_HARM


def survives_fp16(edit: Edit) -> bool:
    """If the healthy model does not, a planted fp16 fault need not be the first."""
    bounded, unbounded = (edit.subject.healthy(Rounding("fp16", bounded)) for bounded in (True, False))
    return harm(bounded, unbounded, edit.subject.feeds) < LEAST_HARM
