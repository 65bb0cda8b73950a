#pragma once

#include "kernels/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

// At least the multiply-add units times their latency, and no more than the registers hold.
inline constexpr int kPeakSums = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 24 : 12;

inline int64_t MultiplyAdd(int64_t rounds, float* value) {
  const Vector factor = Splat(*value);
  Vector sums[kPeakSums];
  // Equal sums would let the compiler compute only one.
  TENSORSAN_UNROLL
  for (int i = 0; i < kPeakSums; ++i) sums[i] = Splat(static_cast<float>(i + 1));
  for (int64_t round = 0; round < rounds; ++round) {
    TENSORSAN_UNROLL
    for (int i = 0; i < kPeakSums; ++i) sums[i] = hn::MulAdd(sums[i], factor, sums[i]);
  }
  TENSORSAN_UNROLL
  for (int i = 1; i < kPeakSums; ++i) sums[0] += sums[i];
  *value = SumLanes(sums[0]);
  return 2 * rounds * kPeakSums * kLanes;
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
