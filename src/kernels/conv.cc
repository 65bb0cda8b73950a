#include "kernels/conv.h"

#include <utility>

#include "kernels/conv_methods.h"

namespace tensorsan::kernels {

PackedWeightsPtr PackConvWeights(Isa isa, const void* weights, const ConvShape& shape, bool /*exact*/,
                                 Workers& workers) {
  const Loops& loops = LoopsFor(isa);
  if (shape.transposed) return PackTransposedConv(loops, weights, shape, workers);
  if (shape.groups > 1 && shape.groups == shape.input_channels && shape.groups == shape.output_channels) {
    return PackDepthwiseConv(loops, weights, shape);
  }
  return PackDirectConv(loops, weights, shape, workers);
}

KernelPtr MakeConv(Isa isa, const ConvShape& shape, PackedWeightsPtr weights, const Epilogue& epilogue) {
  const Loops& loops = LoopsFor(isa);
  if (shape.transposed) return MakeTransposedConv(loops, shape, std::move(weights), epilogue);
  if (weights->form() == PackedWeights::Form::kDepthwise) {
    return MakeDepthwiseConv(loops, shape, std::move(weights), epilogue);
  }
  return MakeDirectConv(loops, shape, std::move(weights), epilogue);
}

}  // namespace tensorsan::kernels
