#pragma once

#include <cstdint>

#include "tensor/tensor.h"

// What every reader of a tensor must check.
namespace tensorsan {

// Throws if no tensor has this shape. Call it before allocating anything.
int64_t StoredByteSize(ElementType element, const Shape& shape);

// A file may hold any byte for `true`, and C++ allows only 1. Other tensors are returned as they are.
Tensor WithCanonicalBools(Tensor tensor);

}  // namespace tensorsan
