#pragma once

#include <cstdint>

#include "kernels/epilogue.h"
#include "kernels/matmul.h"
#include "kernels/window.h"

namespace tensorsan::kernels {

struct NarrowLoops;

struct ConvShape {
  Window window;
  int64_t input_channels = 1;
  int64_t output_channels = 1;
  int64_t groups = 1;
  // A transposed convolution: input pixel i adds to output pixel i * stride + tap * dilation - pad_before.
  bool transposed = false;
  bool packed_for_one_run = false;
  // Set if the weights are 16-bit floats. The direct method keeps them so, and the others pack float32.
  const NarrowLoops* narrow = nullptr;
};

// `weights` are laid out as in ONNX, and need not be aligned. The batch, the padding and the input and output
// sizes in `shape` are hints, and zero where they are not known: the result serves any. Only an axis of one
// tap must keep its padding. With `exact`, the products are those of the definition, so that a NaN reaches
// only the windows that hold it.
PackedWeightsPtr PackConvWeights(Isa isa, const void* weights, const ConvShape& shape, bool exact,
                                 Workers& workers);

// Whether the outputs come from transforms of patches, by Winograd or Toom-Cook, which spread a NaN over the
// patch.
bool UsesWinograd(const PackedWeights& weights);

// The inputs are the image, then the epilogue's, which sees an output of [batch, height, width, channels].
// A bias is an instruction of the epilogue.
KernelPtr MakeConv(Isa isa, const ConvShape& shape, PackedWeightsPtr weights, const Epilogue& epilogue);

struct ChainLink {
  std::shared_ptr<const Kernel> conv;
  size_t epilogue_inputs;
};

inline constexpr size_t kMaxChainLinks = 4;

// Runs convolutions, each on the result of the one before, a few lines at a time, so that those results never
// leave the cache. The inputs are the image, then each epilogue's. Null if these convolutions do not suit
// that.
KernelPtr MakeConvChain(std::vector<ChainLink> convolutions);

}  // namespace tensorsan::kernels
