#pragma once

#include <string_view>

#include "ir/model.h"
#include "tensor/tensor.h"

namespace tensorsan {

// Converts a tensor to an input's element type, unless a value would change by more than rounding, and checks
// it against the declared rank and fixed sizes. `source` names the tensor in errors, as "ids.npy" does.
Tensor ConformInput(const Model& model, const Port& input, const Tensor& tensor, std::string_view source);

// Gives a table of [rows, columns] the rank that `declared` has, if there is one plain way to do so.
Tensor ShapeTable(const Tensor& table, const TensorType& declared);

}  // namespace tensorsan
