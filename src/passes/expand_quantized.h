#pragma once

#include <optional>

#include "ir/model.h"

namespace tensorsan {

// Spells QLinearMatMul and QLinearConv as float products between quantisers. Brings a MatMulNBits into the
// form that has a kernel, or else dequantises its weights, and makes one of a product with blocks of 4-bit
// codes.
void ExpandQuantized(Graph& graph);

// A copy in which only the first of these is done, so that the values inside those nodes can be seen. Absent
// if that changes nothing.
std::optional<Model> WithQLinearExpanded(const Model& model);

}  // namespace tensorsan
