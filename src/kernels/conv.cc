#include "kernels/conv.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/memory.h"
#include "kernels/conv_methods.h"
#include "kernels/narrow_loops.h"

namespace tensorsan::kernels {

namespace {

using Form = PackedWeights::Form;

// By way of a buffer, since stored weights need not be aligned.
std::shared_ptr<std::byte> Widened(const void* weights, const ConvShape& shape) {
  const int64_t count = TapCount(shape.window) * GroupInputs(shape) * shape.output_channels;
  std::shared_ptr<std::byte> wide = AllocateBytes(CheckedMultiply(count, sizeof(float)));
  std::array<uint16_t, 4096> buffer;
  for (int64_t first = 0; first < count; first += std::ssize(buffer)) {
    const int64_t length = std::min<int64_t>(std::ssize(buffer), count - first);
    std::memcpy(buffer.data(), static_cast<const std::byte*>(weights) + first * sizeof(uint16_t),
                length * sizeof(uint16_t));
    shape.narrow->widen(buffer.data(), length, reinterpret_cast<float*>(wide.get()) + first);
  }
  return wide;
}

}  // namespace

PackedWeightsPtr PackConvWeights(Isa isa, const void* weights, const ConvShape& shape, bool exact,
                                 Workers& workers) {
  const Loops& loops = LoopsFor(isa);
  const std::shared_ptr<std::byte> wide = shape.narrow != nullptr ? Widened(weights, shape) : nullptr;
  if (wide != nullptr) weights = wide.get();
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
  if (form == Form::kPanels || form == Form::kHalfPanels || form == Form::kFilters)
    return MakeDirectConv(loops, shape, std::move(weights), epilogue);
  if (form == Form::kDepthwise) return MakeDepthwiseConv(loops, shape, std::move(weights), epilogue);
  if (form == Form::kChannelTiles) return MakeChannelConv(loops, shape, std::move(weights), epilogue);
  if (form == Form::kToomCook) return MakeToomCookConv(loops, shape, std::move(weights), epilogue);
  return MakeWinogradConv(loops, shape, std::move(weights), epilogue);
}

}  // namespace tensorsan::kernels
