#include "kernels/integer_terms.h"

#include <algorithm>
#include <cstring>

#include "kernels/conv_methods.h"
#include "kernels/integer_packing.h"
#include "kernels/integer_tail.h"

namespace tensorsan::kernels {
namespace {

// A panel's values of an operand that has one for each channel (`step` is 1), one for all, or none. Spare
// places repeat the last.
template <typename From, typename To>
void Spread(const From* values, int64_t first, int64_t step, int64_t count, To otherwise,
            std::array<To, kWidestIntegerPanel>& panel) {
  if (values == nullptr || step == 0) return panel.fill(values != nullptr ? values[0] : otherwise);
  if (count == kWidestIntegerPanel) {  // A fixed length becomes vector code.
    std::array<From, kWidestIntegerPanel> copy;
    std::memcpy(copy.data(), values + first, sizeof(copy));
    std::ranges::copy(copy, panel.begin());
    return;
  }
  std::fill(std::copy_n(values + first, count, panel.begin()), panel.end(), values[first + count - 1]);
}

}  // namespace

bool FindPanelTerms(const Call& call, const IntegerProductShape& shape, const std::byte* packed,
                    int64_t width, Range channels, PanelTerms* terms) {
  const auto* sums = reinterpret_cast<const int32_t*>(packed + IntegerLayout::kSumsOffset);
  const auto* zeros = static_cast<const uint8_t*>(call.inputs[kWeightZero]);
  const float* scales = FloatInput(call, kWeightScale);
  const float* biases = FloatInput(call, kBias);
  const float data_scale = call.inputs[kDataScale] != nullptr ? *FloatInput(call, kDataScale) : 1;
  const int32_t data_zero = StoredZero(call) ^ FlipOf(shape.signed_data);
  const int32_t flip = FlipOf(shape.signed_weights);
  const auto depth = static_cast<int32_t>(TapCount(shape.conv.window) * GroupInputs(shape.conv));
  const int64_t zero_step = shape.zero_per_channel ? 1 : 0;
  const int64_t scale_step = shape.scale_per_channel ? 1 : 0;
  int32_t any_zero = 0;
  for (int64_t first = channels.begin; first < channels.end; first += width, ++terms) {
    const int64_t count = std::min(width, channels.end - first);
    Spread(sums, first, 1, count, 0, terms->offsets);
    Spread(zeros, first, zero_step, count, 0, terms->zeros);
    Spread(scales, first, scale_step, count, 1.0F, terms->scales);
    Spread(biases, first, 1, count, 0.0F, terms->biases);
    for (int64_t i = 0; i < kWidestIntegerPanel; ++i) {
      const int32_t zero = (terms->zeros[i] ^ flip) - 128;
      terms->offsets[i] = data_zero * (depth * zero - terms->offsets[i]);
      terms->zeros[i] = zero;
      terms->scales[i] *= data_scale;
      any_zero |= zero;
    }
    // Spare lanes then hold zeros, which raise no alarm.
    std::fill(terms->scales.begin() + count, terms->scales.end(), 0);
    std::fill(terms->biases.begin() + count, terms->biases.end(), 0);
  }
  return any_zero != 0;
}

}  // namespace tensorsan::kernels
