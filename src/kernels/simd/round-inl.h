#pragma once

#include <bit>

#include "kernels/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

// Magnitudes are compared as integers, which raises no flag for a NaN.
inline RoundedSpan RoundToNarrow(const NarrowFormat& format, const float* x, int64_t count, float* y) {
  const hn::ScalableTag<int32_t> integers;
  const auto bits_of = [](float value) { return std::bit_cast<int32_t>(value); };
  const int dropped = format.dropped_bits;
  const auto one = hn::Set(integers, 1);
  const auto magnitude_bits = hn::Set(integers, INT32_MAX);
  const auto below_half = hn::Set(integers, (1 << (dropped - 1)) - 1);
  const auto kept_bits = hn::Set(integers, -(1 << dropped));
  const auto infinity = hn::Set(integers, bits_of(kInfinity));
  const auto largest = hn::Set(integers, bits_of(format.largest));
  const auto beyond = format.clamp ? largest : infinity;
  const auto least_normal = hn::Set(integers, bits_of(format.least_normal));
  // From here up, float32's values are as far apart as the narrow subnormals.
  const Vector step = Splat(format.least_normal * static_cast<float>(1 << dropped));
  auto peak = hn::Zero(integers);
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto bits = hn::BitCast(integers, LoadUpTo(x + i, count - i));
    const auto is_finite = hn::And(bits, magnitude_bits) < infinity;
    const auto magnitude = hn::IfThenElseZero(is_finite, hn::And(bits, magnitude_bits));
    peak = hn::Max(peak, magnitude);
    const auto odd = hn::And(hn::ShiftRightSame(magnitude, dropped), one);
    const auto normal = hn::And(magnitude + below_half + odd, kept_bits);
    const auto subnormal = hn::BitCast(integers, hn::BitCast(kFloats, magnitude) + step - step);
    auto rounded = hn::IfThenElse(magnitude < least_normal, subnormal, normal);
    rounded = hn::Or(hn::IfThenElse(rounded > largest, beyond, rounded), hn::AndNot(magnitude_bits, bits));
    StoreUpTo(hn::BitCast(kFloats, hn::IfThenElse(is_finite, rounded, bits)), y + i, count - i);
  }
  const int32_t highest = hn::GetLane(hn::MaxOfLanes(integers, peak));
  return {std::bit_cast<float>(highest), highest >= bits_of(format.largest) + (1 << (dropped - 1))};
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
