#pragma once

#include <cstdint>

#include "kernels/epilogue.h"
#include "kernels/matmul.h"
#include "kernels/window.h"

namespace tensorsan::kernels {

struct ConvShape {
  Window window;
  int64_t input_channels = 1;
  int64_t output_channels = 1;
  int64_t groups = 1;
  // A transposed convolution: input pixel i adds to output pixel i * stride + tap * dilation - pad_before.
  bool transposed = false;
};

// `weights` are laid out as in ONNX, and need not be aligned. The batch, the padding and the input and output
// sizes in `shape` are hints, and zero where they are not known: the result serves any.
// With `exact`, the products are those of the definition, so that a NaN reaches only the windows that hold
// it.
PackedWeightsPtr PackConvWeights(Isa isa, const void* weights, const ConvShape& shape, bool exact,
                                 Workers& workers);

bool UsesWinograd(const PackedWeights& weights);

// The inputs are the image, then the epilogue's, which sees an output of [batch, height, width, channels].
// A bias is an instruction of the epilogue.
KernelPtr MakeConv(Isa isa, const ConvShape& shape, PackedWeightsPtr weights, const Epilogue& epilogue);

}  // namespace tensorsan::kernels
