#include "kernels/conv.h"

#include <utility>

#include "kernels/conv_methods.h"

namespace tensorsan::kernels {

using Form = PackedWeights::Form;

PackedWeightsPtr PackConvWeights(Isa isa, const void* weights, const ConvShape& shape, bool exact,
                                 Workers& workers) {
  const Loops& loops = LoopsFor(isa);
  if (shape.transposed) return PackTransposedConv(loops, weights, shape, workers);
  if (SuitsChannelTiles(loops, shape)) return PackChannelConv(loops, weights, shape);
  if (shape.groups > 1 && shape.groups == shape.input_channels && shape.groups == shape.output_channels) {
    return PackDepthwiseConv(loops, weights, shape);
  }
  if (!exact && SuitsToomCook(loops, shape)) return PackToomCookConv(loops, weights, shape, workers);
  const Form form = exact ? Form::kPanels : ChooseWinograd(loops, shape);
  return form == Form::kPanels ? PackDirectConv(loops, weights, shape, workers)
                               : PackWinogradConv(loops, weights, shape, form, workers);
}

bool UsesWinograd(const PackedWeights& weights) {
  return weights.form() == Form::kWinograd2 || weights.form() == Form::kWinograd4 ||
         weights.form() == Form::kToomCook;
}

KernelPtr MakeConv(Isa isa, const ConvShape& shape, PackedWeightsPtr weights, const Epilogue& epilogue) {
  const Loops& loops = LoopsFor(isa);
  if (shape.transposed) return MakeTransposedConv(loops, shape, std::move(weights), epilogue);
  const Form form = weights->form();
  if (form == Form::kPanels || form == Form::kFilters)
    return MakeDirectConv(loops, shape, std::move(weights), epilogue);
  if (form == Form::kDepthwise) return MakeDepthwiseConv(loops, shape, std::move(weights), epilogue);
  if (form == Form::kChannelTiles) return MakeChannelConv(loops, shape, std::move(weights), epilogue);
  if (form == Form::kToomCook) return MakeToomCookConv(loops, shape, std::move(weights), epilogue);
  return MakeWinogradConv(loops, shape, std::move(weights), epilogue);
}

}  // namespace tensorsan::kernels
