"""Element types, and the aliases of the annotations."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from ._errors import InvalidError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Array: TypeAlias = "NDArray[Any]"

# An array, unless the model says otherwise: a sequence is a list, a map a dict, and an empty optional None.
Output: TypeAlias = "NDArray[Any] | Any"


class Serializable(Protocol):
    """An `onnx.ModelProto`, without the need to import onnx."""

    def SerializeToString(self) -> bytes: ...


PathLike: TypeAlias = str | os.PathLike[str]
ModelSource: TypeAlias = PathLike | bytes | bytearray | memoryview | Serializable
Precision: TypeAlias = Literal["fp16", "bf16"]

# By name; or a tuple in the model's order; or, for a model with one input, just that array.
Inputs: TypeAlias = Mapping[str, Any] | tuple[Any, ...] | Any

# By the numbers of ONNX's TensorProto.DataType.
DTYPE_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "object",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
    27: "float6_e2m3fn",
    28: "float6_e3m2fn",
}
_FIRST_OF_ML_DTYPES = 16

_SIMULATED = {None: 0, "fp16": 10, "bf16": 16}


def dtype_of(element: int) -> np.dtype[Any]:
    import numpy as np

    if element >= _FIRST_OF_ML_DTYPES:
        import ml_dtypes  # noqa: F401 - It teaches NumPy the name.
    return np.dtype(DTYPE_NAMES[element])


def simulated_element(precision: str | None) -> int:
    if precision not in _SIMULATED:
        raise InvalidError(f"there is no precision {precision!r}", "choose 'fp16' or 'bf16'")
    return _SIMULATED[precision]
