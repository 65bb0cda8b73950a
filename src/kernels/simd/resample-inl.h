#pragma once

#include <span>

#include "kernels/layer_loops.h"
#include "kernels/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

// Blends `values` neighbours, which fill all but the last of kVectors vectors.
template <int kVectors>
HWY_INLINE void Blend(std::span<const AxisFilter::Tap> taps, const float* input, int64_t step, int64_t values,
                      float* output) {
  Sums<1, kVectors> sums(Splat(-0.0f));  // Adding to this keeps the sign of a zero.
  for (const AxisFilter::Tap& tap : taps) {
    TENSORSAN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Vector x = LoadUpTo(input + tap.position * step + v * kLanes, sums.LanesIn(v, values));
      sums.at[0][v] = hn::MulAdd(x, Splat(tap.weight), sums.at[0][v]);
    }
  }
  sums.StoreTo(output, 0, values);
}

inline void Resample(const AxisFilter& filter, Range positions, const float* input, int64_t count,
                     float* output) {
  constexpr int64_t kWidth = 4 * kLanes;
  const AxisFilter::Tap* const all_taps = filter.taps.data();
  const int64_t* const starts = filter.starts.data();
  for (int64_t position = positions.begin; position < positions.end; ++position, output += count) {
    const std::span taps(all_taps + starts[position], all_taps + starts[position + 1]);
    if (count == 1) {
      float sum = -0.0f;
      for (const AxisFilter::Tap& tap : taps) sum += input[tap.position] * tap.weight;
      *output = sum;
      continue;
    }
    int64_t i = 0;
    for (; i + kWidth <= count; i += kWidth) Blend<4>(taps, input + i, count, kWidth, output + i);
    for (; i < count; i += kLanes) Blend<1>(taps, input + i, count, count - i, output + i);
  }
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
