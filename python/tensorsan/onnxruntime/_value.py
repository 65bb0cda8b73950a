"""OrtValue: a tensor that a session reads, or writes, in place."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._types import DTYPE_NAMES, Array, dtype_of

_ELEMENTS = {name: element for element, name in DTYPE_NAMES.items()}
_SPELLINGS = {
    "float32": "float",
    "float64": "double",
    "object": "string",
    "float8_e8m0fnu": "float8e8m0",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
    "float4_e2m1fn": "float4e2m1",
}
_DLPACK_CPU = 1


def type_string(element: int) -> str:
    name = DTYPE_NAMES.get(element, "undefined")
    return f"tensor({_SPELLINGS.get(name, name.replace('_', ''))})"


def _element_of(dtype: np.dtype[Any]) -> int:
    name = "object" if dtype.kind in "SUT" else dtype.name
    if name not in _ELEMENTS:
        raise RuntimeError(f"no tensor has the type {dtype}")
    return _ELEMENTS[name]


def _numeric_dtype(element_type: Any) -> np.dtype[Any]:
    """Takes one of NumPy's types, or ONNX's number for one."""
    element = element_type if isinstance(element_type, int) else _element_of(np.dtype(element_type))
    if DTYPE_NAMES.get(element, "object") == "object":
        raise RuntimeError(f"the element type {element_type!r} is not a numeric one that tensorsan has")
    return dtype_of(element)


def require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise RuntimeError(f"tensorsan has no device {device_type!r}: use 'cpu'")


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """A view of the caller's memory, who must keep it alive."""
    dtype = _numeric_dtype(element_type)
    if any(size < 0 for size in shape):
        raise RuntimeError(f"the shape {list(shape)} has a negative size")
    byte_count = math.prod(shape) * dtype.itemsize
    if byte_count == 0:
        return np.empty(shape, dtype)
    if not address:
        raise RuntimeError("the buffer's address is null")
    return np.frombuffer(memoryview((ctypes.c_byte * byte_count).from_address(address)), dtype).reshape(shape)


class OrtValue:
    """Shares the memory of the array that it was made from, if that is dense."""

    __slots__ = ("__weakref__", "_array", "_element")

    def __init__(self, array: Array) -> None:
        if not isinstance(array, np.ndarray):
            raise RuntimeError(f"an OrtValue is made from a NumPy array, not from {type(array).__name__}")
        self._element = _element_of(array.dtype)
        self._array = np.require(array, dtype_of(self._element), ["C", "A", "E"])

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        dtype = _numeric_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise RuntimeError(f"an array of {data.dtype} cannot be read as {dtype}: their widths differ")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(np.zeros(shape, _numeric_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: object, /) -> OrtValue:
        return cls(_core.from_dlpack(data))

    def numpy(self) -> Array:
        return self._array.view()

    def data_ptr(self) -> int:
        return int(self._array.ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_string(self._element)

    def element_type(self) -> int:
        return self._element

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def update_inplace(self, data: Array | OrtValue) -> None:
        values = np.asarray(data)
        if values.size != self._array.size:
            raise RuntimeError(
                f"the OrtValue has {self._array.size} elements, and the data has {values.size}"
            )
        np.copyto(self._array, values.reshape(self._array.shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return _core.to_dlpack(self._array).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0
