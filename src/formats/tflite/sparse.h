#pragma once

#include <string_view>

#include "formats/tflite/table.h"
#include "tensor/tensor.h"

namespace tensorsan::tflite {

// The whole tensor, from its stored values and the table that tells where they go.
Tensor Densified(const Table& sparsity, ElementType element, const Shape& shape, std::string_view values);

}  // namespace tensorsan::tflite
