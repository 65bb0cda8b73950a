#pragma once

#include <cstdint>

#include "tensor/tensor.h"
#include "tensor/tiny.h"

namespace tensorsan {

// Converts as ONNX's Cast does. A float rounds to nearest even, and raises the overflow flag if it becomes
// infinite. An integer wraps, and raises it too. A float becomes an integer by truncation; if it is NaN or
// beyond 64 bits, it becomes the lowest integer and raises the invalid flag.
void ConvertElements(ElementType from_type, const void* from, ElementType to_type, void* to, int64_t count);

// Shares the elements if they already have that type.
Tensor Convert(const Tensor& tensor, ElementType element);

// `to` must have as many elements as `from`.
void ConvertInto(const Tensor& from, Tensor& to);
void ConvertInto(const Tensor& from, Tensor& to, TinyRounding rounding);

}  // namespace tensorsan
