"""The kinds of fault. Each function plants one at a random place, and says what a right report names."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from onnx import TensorProto

from tools.campaign.subject import Edit, Site
from tools.outputs import Array
from tools.stepwise import Substitute, name_of

FP16_MAX = 65504.0


class Proof(Enum):
    """What the oracle must see before a fault counts."""

    NON_FINITE = auto()  # NaN or infinity first shows at the witness, and reaches an output.
    FP16 = auto()  # It first shows there in fp16, and the outputs differ from those with no bounds.
    REFUSAL = auto()  # The run ends at the witness.
    DIFFERENCE = auto()  # The outputs change when `ideal` stands in for the witness.


@dataclass(frozen=True)
class Fault:
    kinds: tuple[str, ...]
    culprits: tuple[str, ...]  # A right report names one of these nodes, weights or inputs.
    witness: str
    proof: Proof
    ideal: Substitute | None = None


def _at(node: str, kind: str, proof: Proof, ideal: Substitute | None = None) -> Fault:
    return Fault((kind,), (node,), node, proof, ideal)


def _is_signed(site: Site) -> bool:
    return site.low < -1e-3 and site.high > 1e-3


def _power_of_two(least: float) -> float:
    return float(2.0 ** math.ceil(math.log2(least)))


def _somewhere(edit: Edit, x: Array) -> tuple[int, ...]:
    return tuple(int(edit.rng.integers(extent)) for extent in x.shape)


def nan_in_new_node(edit: Edit) -> Fault:
    site = edit.site(_is_signed)
    x = edit.cut(site)
    match edit.rng.integers(4):
        case 0:
            node = edit.add("Sqrt", x)
        case 1:
            node = edit.add("Pow", x, 1.5)
        case 2:  # Only the few largest elements leave the domain.
            node = edit.add("Asin", edit.add("Mul", x, 1.05 / site.peak))
        case _:
            positive = edit.add("Relu", x)
            node = edit.add("Div", positive, positive)
    edit.join(node)
    return _at(node, "nan", Proof.NON_FINITE)


def nan_in_altered_node(edit: Edit) -> Fault:
    """An activation becomes a root, or a sum or product a power, which can give infinities too."""
    swaps = dict.fromkeys(["Relu", "Sigmoid", "HardSigmoid", "Tanh", "Erf", "Gelu"], "Sqrt")
    swaps |= dict.fromkeys(["Add", "Sub", "Mul"], "Pow")
    node = edit.node(edit.site(lambda site: site.node.op_type in swaps))
    node.op_type = swaps[node.op_type]
    del node.attribute[:]
    kinds = ("nan", "inf") if node.op_type == "Pow" else ("nan",)
    return Fault(kinds, (name_of(node),), name_of(node), Proof.NON_FINITE)


def infinity(edit: Edit) -> Fault:
    site = edit.site(_is_signed)
    x = edit.cut(site)
    match edit.rng.integers(3):
        case 0:  # A softplus, written naively.
            gain = 100 / site.high
            node = edit.add("Exp", edit.add("Mul", x, gain))
            edit.join(edit.add("Div", edit.add("Log", edit.add("Add", node, 1.0)), gain))
        case 1:
            node = edit.add("Log", edit.add("Relu", x))
            edit.join(node)
        case _:
            node = edit.add("Div", x, edit.add("Relu", edit.add("Add", x, -site.low / 2)))
            edit.join(node)
    return _at(node, "inf", Proof.NON_FINITE)


def nan_weight(edit: Edit) -> Fault:
    site = edit.site(lambda site: edit.weight_of(site) is not None)
    name = str(edit.weight_of(site))
    values = edit.read_weight(name)
    values[_somewhere(edit, values)] = np.nan
    edit.write_weight(name, values)
    constant = next((name_of(n) for n in edit.model.graph.node if n.output[0] == name), None)
    return Fault(("nan",), (constant or name,), constant or name_of(site.node), Proof.NON_FINITE)


def nan_input(edit: Edit) -> Fault:
    name = edit.place = edit.pick([name for name, x in edit.feeds.items() if x.dtype == np.float32])
    edit.feeds[name][_somewhere(edit, edit.feeds[name])] = np.nan
    return Fault(("nan",), (name,), "", Proof.NON_FINITE)


def fp16_scaled_weight(edit: Edit) -> Fault:
    """A layer's weight grows until the layer overflows, though the weight itself still fits."""
    layers = ("Conv", "ConvTranspose", "MatMul", "Gemm")
    site = edit.site(lambda site: site.node.op_type in layers and edit.weight_of(site) is not None)
    name = str(edit.weight_of(site))
    values = edit.read_weight(name)
    gain = min(edit.rng.uniform(1.5, 4) * FP16_MAX / site.peak, 0.9 * FP16_MAX / np.abs(values).max())
    edit.write_weight(name, values * np.float32(gain))
    return _at(name_of(site.node), "overflow", Proof.FP16)


def fp16_scaled_activation(edit: Edit) -> Fault:
    """Up and down again, which changes nothing in float32."""
    site = edit.site(lambda site: site.peak > 4)
    gain = _power_of_two(1.01 * FP16_MAX / site.peak)
    node = edit.add("Mul", edit.cut(site), gain)
    edit.join(edit.add("Div", node, gain))
    return _at(node, "overflow", Proof.FP16)


def fp16_silent_norm(edit: Edit) -> Fault:
    """An RMS norm whose square overflows, which leaves zeros and no NaN."""
    site = edit.site()
    x = edit.add("Mul", edit.cut(site), edit.rng.uniform(300, 600) / site.peak)
    node = edit.add("Pow", x, 2.0)
    edit.join(edit.add("Mul", edit.add("Div", x, edit.add("Sqrt", edit.add("ReduceMean", node))), site.rms))
    return _at(node, "overflow", Proof.FP16)


def fp16_flushed_epsilon(edit: Edit) -> Fault:
    """x * (r / (r + epsilon)), where r is 1, or 0 at the lowest elements."""
    site = edit.site(_is_signed)
    x = edit.cut(site)
    kept = edit.add("Cast", edit.add("Greater", x, site.low / 2), to=TensorProto.FLOAT)
    epsilon = edit.constant(10.0 ** -int(edit.rng.integers(8, 13)))
    guarded = edit.add("Add", kept, epsilon)
    quotient = edit.add("Div", kept, guarded)
    edit.join(edit.add("Mul", x, quotient))
    return Fault(("underflow",), (epsilon, guarded), quotient, Proof.FP16)


def bad_index(edit: Edit) -> Fault:
    """A gather that would change nothing, but for one index."""
    site = edit.site()
    x = edit.cut(site)
    op = edit.pick(["Gather", "GatherElements"])
    axis = int(edit.rng.integers(len(site.shape)))
    extent = site.shape[axis]
    indices = np.arange(extent) if op == "Gather" else np.indices(site.shape)[axis]
    indices[_somewhere(edit, indices)] = edit.pick([extent, -extent - 1, extent + 1000])
    node = edit.add(op, x, indices, axis=axis)
    edit.join(node)
    return _at(node, "out-of-bounds", Proof.REFUSAL)


def bad_token(edit: Edit) -> Fault:
    node, rows = edit.pick(edit.subject.lookups)
    edit.place = node.input[1]
    ids = edit.feeds[edit.place]
    ids[_somewhere(edit, ids)] = rows + edit.rng.integers(3)
    return _at(name_of(node), "out-of-bounds", Proof.REFUSAL)


def integer_division_by_zero(edit: Edit) -> Fault:
    site = edit.site()
    x = edit.cut(site)
    levels = edit.add("Cast", edit.add("Mul", x, 100 / site.peak), to=TensorProto.INT32)
    node = edit.add(edit.pick(["Div", "Mod"]), np.array(1000, np.int32), levels)
    edit.join(edit.add("Add", x, edit.add("Cast", node, to=TensorProto.FLOAT)))
    return _at(node, "div-zero", Proof.REFUSAL)


def integer_wrap(edit: Edit) -> Fault:
    """A detour through fixed point, with a product or a cast that is too narrow."""
    site = edit.site()
    gain = edit.rng.uniform(400, 1000) / site.peak
    levels = edit.add("Cast", edit.add("Mul", edit.cut(site), gain), to=TensorProto.INT32)
    if edit.rng.integers(2):
        node = edit.add("Mul", levels, np.array(2**24, np.int32))
        fault = _at(node, "int-overflow", Proof.DIFFERENCE, lambda a, b: a.astype(np.int64) * b)
        gain *= 2**24
    else:
        node = edit.add("Cast", levels, to=TensorProto.INT8)
        fault = _at(node, "int-overflow", Proof.DIFFERENCE, lambda a: a)
    edit.join(edit.add("Div", edit.add("Cast", node, to=TensorProto.FLOAT), gain))
    return fault


def baked_batch(edit: Edit) -> Fault:
    """A reshape or a concatenation that keeps the sizes of another batch."""
    site = edit.site(lambda site: len(site.shape) > 1)
    x = edit.cut(site)
    traced = (site.shape[0] + int(edit.rng.integers(1, 4)), *site.shape[1:])
    if edit.rng.integers(2):
        node = edit.add("Reshape", x, np.array(traced))
        edit.join(edit.add("Reshape", node, edit.add("Shape", x)))
    else:
        node = edit.add("Concat", np.zeros((traced[0], 1, *traced[2:]), np.float32), x, axis=1)
        edit.join(edit.add("Slice", node, np.array([1]), np.array([2**62]), np.array([1])))
    return _at(node, "shape", Proof.REFUSAL)


def saturating_quantiser(edit: Edit) -> Fault:
    """It was calibrated on a fraction of the real range."""
    site = edit.site(_is_signed)
    x = edit.cut(site)
    scale = edit.constant(edit.rng.uniform(0.03, 0.3) * site.peak / 127)
    node = edit.add("QuantizeLinear", x, scale, np.array(0, np.int8))
    edit.join(edit.add("DequantizeLinear", node, scale))
    return _at(node, "saturation", Proof.DIFFERENCE, lambda x, scale, _: np.rint(x / scale).astype(np.int32))


def racing_scatter(edit: Edit) -> Fault:
    """Neighbours along one axis are written to the same place."""
    site = edit.site()
    x = edit.cut(site)
    axis = edit.pick([axis for axis, extent in enumerate(site.shape) if extent > 1])
    node = edit.add("ScatterElements", x, np.indices(site.shape)[axis] // 2 * 2, x, axis=axis)
    edit.join(node)

    def backwards(data: Array, indices: Array, updates: Array) -> Array:
        result = data.copy()
        for step in reversed(range(indices.shape[axis])):
            np.put_along_axis(result, indices.take([step], axis), updates.take([step], axis), axis)
        return result

    return _at(node, "race", Proof.DIFFERENCE, backwards)


Planter = Callable[[Edit], Fault]

PLANTERS: tuple[Planter, ...] = (
    nan_in_new_node,
    fp16_scaled_weight,
    bad_index,
    nan_weight,
    integer_wrap,
    fp16_flushed_epsilon,
    infinity,
    saturating_quantiser,
    baked_batch,
    fp16_silent_norm,
    racing_scatter,
    nan_in_altered_node,
    integer_division_by_zero,
    nan_input,
    bad_token,
    fp16_scaled_activation,
)
