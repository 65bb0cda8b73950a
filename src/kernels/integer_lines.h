#pragma once

#include "kernels/integer.h"

namespace tensorsan::kernels {

// For a depthwise convolution of 3 x 3 taps over whole vectors of channels, whose results are only encoded.
// Null for any other product.
KernelPtr MakeIntegerLines(Isa isa, const IntegerProductShape& shape, const PackedWeightsPtr& weights,
                           const CodedEpilogue& epilogue);

}  // namespace tensorsan::kernels
