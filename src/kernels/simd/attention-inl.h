#pragma once

#include "kernels/simd/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

// exp(x - peak) * 2^shift, or zero below 1e-30 of the peak's weight: subnormal weights would slow the product
// that follows. The difference is taken in halves, since that of a mask of the lowest float may overflow.
HWY_INLINE Vector Weight(Vector x, Vector half_peak, float shift) {
  const Vector half = hn::MulSub(x, Splat(0.5f), half_peak);
  const auto vanishes = half < Splat(-34.5f);
  const Vector kept = hn::IfThenZeroElse(vanishes, half);
  return hn::IfThenZeroElse(vanishes, ShiftedExp(kept + kept, Splat(shift)));
}

template <bool kMasked>
HWY_INLINE float ScaleAndMask(float* scores, const float* mask, int64_t count, Vector scale, float peak) {
  Vector peaks = Splat(peak);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Vector score = kMasked ? Load(scores + i) * scale + Load(mask + i) : Load(scores + i) * scale;
    Store(score, scores + i);
    peaks = AtLeast(peaks, score);
  }
  if (const int64_t left = count - i; left > 0) {
    const Vector scaled = LoadUpTo(scores + i, left) * scale;
    const Vector score = kMasked ? scaled + LoadUpTo(mask + i, left) : scaled;
    Store(score, scores + i);
    peaks = AtLeast(peaks, score);
  }
  return hn::GetLane(hn::MaxOfLanes(kFloats, peaks));
}

inline void WeighScores(const ScoreBlock& block) {
  // Small weights keep a sum over many keys from overflowing before it is divided by theirs.
  constexpr float kShift = -16;
  const int64_t count = block.columns;
  const Vector scale = Splat(block.scale);
  for (int64_t r = 0; r < block.rows; ++r) {
    float* scores = block.scores + r * block.stride;
    const float earlier = block.peaks[r];
    const float peak = block.mask != nullptr ? ScaleAndMask<true>(scores, block.mask + r * block.mask_stride,
                                                                  count, scale, earlier)
                                             : ScaleAndMask<false>(scores, nullptr, count, scale, earlier);
    block.peaks[r] = peak;
    block.corrections[r] = earlier;
  }
  for (int64_t r = 0; r < block.rows; r += kLanes) {
    const int64_t left = block.rows - r;
    const Vector half_peaks = LoadUpTo(block.peaks + r, left) * Splat(0.5f);
    StoreUpTo(Weight(LoadUpTo(block.corrections + r, left), half_peaks, 0), block.corrections + r, left);
  }
  for (int64_t r = 0; r < block.rows; ++r) {
    float* scores = block.scores + r * block.stride;
    const Vector half_peak = Splat(block.peaks[r] * 0.5f);
    Vector sum = Zeros();
    for (int64_t i = 0; i < count; i += kLanes) {
      const Vector weight = Weight(Load(scores + i), half_peak, kShift);
      Store(weight, scores + i);
      sum += ZeroFrom(count - i, weight);
    }
    block.sums[r] = block.sums[r] * block.corrections[r] + SumLanes(sum);
  }
}

inline void RotateHalves(const RotaryRow& row) {
  const int64_t half = row.half;
  for (int64_t i = 0; i < half; i += kLanes) {
    const int64_t left = half - i;
    const Vector first = LoadUpTo(row.x + i, left);
    const Vector second = LoadUpTo(row.x + half + i, left);
    const int64_t j = row.second_table_offset + i;
    StoreUpTo(first * LoadUpTo(row.cos + i, left) - second * LoadUpTo(row.sin + i, left), row.y + i, left);
    StoreUpTo(second * LoadUpTo(row.cos + j, left) + first * LoadUpTo(row.sin + j, left), row.y + half + i,
              left);
  }
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
