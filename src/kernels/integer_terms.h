#pragma once

#include "kernels/integer.h"
#include "kernels/integer_loops.h"
#include "kernels/tasks.h"

// The scales, zero points and biases of an integer product, which a run may compute.
namespace tensorsan::kernels {

inline uint8_t StoredZero(const Call& call) {
  return call.inputs[kDataZero] != nullptr ? *static_cast<const uint8_t*>(call.inputs[kDataZero]) : 0;
}

// Fills in the terms of each `width` channels. Says whether any of their weights has a zero point.
bool FindPanelTerms(const Call& call, const IntegerProductShape& shape, const std::byte* packed,
                    int64_t width, Range channels, PanelTerms* terms);

}  // namespace tensorsan::kernels
