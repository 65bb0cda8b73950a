#pragma once

// A source file picks its one target with HWY_BASELINE_TARGETS. Only the code between HWY_BEFORE_NAMESPACE
// and HWY_AFTER_NAMESPACE is compiled for that target, and it lives in the target's own namespace. So no
// inline function that the linker may share, such as std::min, can come to hold an instruction that the CPU
// lacks.
#define HWY_COMPILE_ONLY_STATIC
#define HWY_IS_DEBUG_BUILD 0  // Its assertions would need the shared library.
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "kernels/loops.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define TENSORSAN_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<uint32_t> kBits;
using Vector = hn::Vec<hn::ScalableTag<float>>;

inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

#define TENSORSAN_AVX (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)

HWY_INLINE Vector Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector Zeros() { return hn::Zero(kFloats); }
HWY_INLINE Vector Load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void Store(Vector value, float* to) { hn::StoreU(value, kFloats, to); }
HWY_INLINE float SumLanes(Vector value) { return hn::GetLane(hn::SumOfLanes(kFloats, value)); }

// From an address with no alignment at all.
HWY_INLINE Vector LoadBytes(const std::byte* from) {
  Vector value;
  std::memcpy(&value.raw, from, sizeof(value.raw));
  return value;
}

// Loads `count` > 0 values, or a whole vector if there are more. The spare lanes repeat the last value, so
// that arithmetic on them raises no flag that the real lanes do not.
HWY_INLINE Vector LoadUpTo(const float* from, int64_t count) {
  if (HWY_LIKELY(kLanes == 1 || count >= kLanes)) return Load(from);
#if TENSORSAN_AVX
  const auto real = hn::FirstN(kFloats, count);
  return hn::IfThenElse(real, hn::MaskedLoad(real, kFloats, from), Splat(from[count - 1]));
#else
  float lanes[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = from[std::min(i, count - 1)];
  return Load(lanes);
#endif
}

HWY_INLINE void StoreUpTo(Vector value, float* to, int64_t count) {
  if (HWY_LIKELY(kLanes == 1 || count >= kLanes)) return Store(value, to);
#if TENSORSAN_AVX
  hn::BlendedStore(value, hn::FirstN(kFloats, count), kFloats, to);
#else
  float lanes[kLanes];
  Store(value, lanes);
  for (int64_t i = 0; i < count; ++i) to[i] = lanes[i];
#endif
}

HWY_INLINE Vector ZeroFrom(int64_t count, Vector value) {
  return count >= kLanes ? value : hn::IfThenElseZero(hn::FirstN(kFloats, count), value);
}

// These two keep a NaN in `x`, and ignore one in `bound`. The x86 instructions return their second operand
// when either is NaN.
HWY_INLINE Vector AtLeast(Vector x, Vector bound) {
#if TENSORSAN_AVX
  return hn::Max(bound, x);
#else
  return hn::IfThenElse(x < bound, bound, x);
#endif
}

HWY_INLINE Vector AtMost(Vector x, Vector bound) {
#if TENSORSAN_AVX
  return hn::Min(bound, x);
#else
  return hn::IfThenElse(x > bound, bound, x);
#endif
}

HWY_INLINE Vector Clamp(Vector x, float low, float high) {
  return AtMost(AtLeast(x, Splat(low)), Splat(high));
}

HWY_INLINE Vector HardSigmoid(Vector x, float alpha, float beta) {
  return Clamp(hn::MulAdd(x, Splat(alpha), Splat(beta)), 0, 1);
}

HWY_INLINE Vector HardSwish(Vector x) { return x * HardSigmoid(x, 1.0f / 6, 0.5f); }

// These two keep a NaN in either operand.
HWY_INLINE Vector Maximum(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(b), b, AtLeast(a, b)); }
HWY_INLINE Vector Minimum(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(b), b, AtMost(a, b)); }

// Sums that live in registers. In memory their rows are `stride` apart, and only the last vector of a row may
// be partial.
template <int kRows, int kVectors>
struct Sums {
  Vector at[kRows][kVectors];

  HWY_INLINE Sums() : Sums(Zeros()) {}

  HWY_INLINE explicit Sums(Vector value) {
    TENSORSAN_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) at[i / kVectors][i % kVectors] = value;
  }

  static HWY_INLINE int64_t LanesIn(int v, int64_t columns) {
    return v + 1 < kVectors ? kLanes : columns - v * kLanes;
  }

  HWY_INLINE void Add(const float* from, int64_t stride, int64_t columns) {
    TENSORSAN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      TENSORSAN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        at[r][v] += LoadUpTo(from + r * stride + v * kLanes, LanesIn(v, columns));
      }
    }
  }

  // The sums belong `offset` elements after `output`, from `column` on.
  HWY_INLINE void FinishInto(const Finish& finish, int64_t offset, int64_t column, float* output,
                             int64_t stride, int64_t columns) {
    if (finish.bias != nullptr) Add(finish.bias + column, 0, columns);
    if (finish.residual != nullptr) Add(finish.residual + offset, stride, columns);
    if (finish.clamp) {
      TENSORSAN_UNROLL
      for (int r = 0; r < kRows; ++r) {
        TENSORSAN_UNROLL
        for (int v = 0; v < kVectors; ++v) at[r][v] = Clamp(at[r][v], finish.low, finish.high);
      }
    }
    if (HWY_UNLIKELY(finish.hard_swish)) {
      TENSORSAN_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i)
        at[i / kVectors][i % kVectors] = HardSwish(at[i / kVectors][i % kVectors]);
    }
    if (HWY_UNLIKELY(finish.affine)) {
      TENSORSAN_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        Vector& sum = at[i / kVectors][i % kVectors];
        sum = sum * Splat(finish.scale) + Splat(finish.shift);
      }
    }
    StoreTo(output + offset, stride, columns);
  }

  HWY_INLINE void StoreTo(float* to, int64_t stride, int64_t columns) const {
    TENSORSAN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      TENSORSAN_UNROLL
      for (int v = 0; v < kVectors; ++v)
        StoreUpTo(at[r][v], to + r * stride + v * kLanes, LanesIn(v, columns));
    }
  }
};

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
