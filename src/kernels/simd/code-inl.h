#pragma once

#include "kernels/integer_loops.h"
#include "kernels/simd/vector-inl.h"

// Between floats and 8-bit codes.
HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<int32_t> kIntegers;
inline constexpr hn::ScalableTag<uint8_t> kBytes;
inline constexpr hn::Rebind<uint8_t, hn::ScalableTag<int32_t>> kCodes;
using Integers = hn::Vec<hn::ScalableTag<int32_t>>;

// Adding this rounds a small float to an integer, ties to even, and leaves that in the lowest bits.
inline constexpr float kRounder = 0x1.8p23F;

HWY_INLINE Integers LoadCodes(const uint8_t* from, int64_t count) {
  if (HWY_LIKELY(kLanes == 1 || count >= kLanes)) return hn::PromoteTo(kIntegers, hn::LoadU(kCodes, from));
#if HWY_TARGET == HWY_AVX3
  return hn::PromoteTo(kIntegers, hn::MaskedLoad(hn::FirstN(kCodes, count), kCodes, from));
#else
  uint8_t lanes[kLanes] = {};
  for (int64_t i = 0; i < count; ++i) lanes[i] = from[i];
  return hn::PromoteTo(kIntegers, hn::LoadU(kCodes, lanes));
#endif
}

// Stores each lane's lowest byte.
HWY_INLINE void StoreCodes(Integers codes, uint8_t* to, int64_t count) {
#if HWY_TARGET == HWY_AVX3
  const decltype(hn::Zero(kCodes)) bytes{_mm512_maskz_cvtepi32_epi8(0xFFFF, codes.raw)};
#else
  const auto bytes = hn::TruncateTo(kCodes, hn::BitCast(kBits, codes));
#endif
  if (HWY_LIKELY(kLanes == 1 || count >= kLanes)) return hn::StoreU(bytes, kCodes, to);
#if HWY_TARGET == HWY_AVX3
  _mm_mask_storeu_epi8(to, static_cast<__mmask16>((1U << count) - 1), bytes.raw);
#else
  uint8_t lanes[kLanes];
  hn::StoreU(bytes, kCodes, lanes);
  for (int64_t i = 0; i < count; ++i) to[i] = lanes[i];
#endif
}

// Clamps values to the range of the codes, and remembers whether one was far outside.
class Limiter {
 public:
  HWY_INLINE explicit Limiter(const Encoding& encoding)
      : lowest_(Splat(encoding.lowest)), highest_(Splat(encoding.highest)), least_(Zeros()), most_(Zeros()) {}

  // A NaN becomes the lowest value, and raises the invalid flag.
  HWY_INLINE Vector Clamp(Vector x) {
    least_ = AtMost(least_, x);
    most_ = AtLeast(most_, x);
    return AtMost(AtLeast(lowest_, x), highest_);
  }

  HWY_INLINE bool Passed(const Encoding& encoding) const {
    return !hn::AllFalse(kFloats,
                         hn::Or(least_<Splat(encoding.alarm_below), most_> Splat(encoding.alarm_above)));
  }

 private:
  Vector lowest_;
  Vector highest_;
  Vector least_;
  Vector most_;
};

// Encodes as Encode<false> does, a vector at a time.
class Encoder {
 public:
  HWY_INLINE explicit Encoder(const CodeTarget& target)
      : target_(target),
        limiter_(*target.encoding),
        reciprocal_(Splat(target.encoding->reciprocal)),
        zero_(hn::Set(kIntegers, target.encoding->zero)) {}

  HWY_INLINE void Store(Vector x, uint8_t* to, int64_t count = kLanes) {
    const Vector shifted = hn::MulAdd(limiter_.Clamp(x), reciprocal_, Splat(kRounder));
    StoreCodes(hn::BitCast(kIntegers, shifted) + zero_, to, count);
  }

  HWY_INLINE void Finish() const {
    if (limiter_.Passed(*target_.encoding)) *target_.alarm = true;
  }

 private:
  const CodeTarget& target_;
  Limiter limiter_;
  Vector reciprocal_;
  Integers zero_;
};

// Calls `step(float offset, code offset, count)` for each vector of a block. Whole vectors get a loop of
// their own, without the tests for a partial one.
template <typename Step>
HWY_INLINE void ForEachVector(Block block, Step step) {
  for (int64_t row = 0; row < block.rows; ++row) {
    const int64_t floats = row * block.float_stride;
    const int64_t codes = row * block.code_stride;
    int64_t i = 0;
    for (; i + 2 * kLanes <= block.columns; i += 2 * kLanes) {
      step(floats + i, codes + i, kLanes);
      step(floats + i + kLanes, codes + i + kLanes, kLanes);
    }
    for (; i < block.columns; i += kLanes) step(floats + i, codes + i, block.columns - i);
  }
}

#define TENSORSAN_STEP HWY_ATTR __attribute__((always_inline))

template <bool kDivides>
bool Encode(const Encoding& encoding, const Block& block, const float* x, uint8_t* codes) {
  Limiter limiter(encoding);
  const Vector scale = Splat(encoding.scale);
  const Vector reciprocal = Splat(encoding.reciprocal);
  const Integers zero = hn::Set(kIntegers, encoding.zero);
  const Vector shift = Splat(kRounder);
  ForEachVector(block, [&](int64_t from, int64_t to, int64_t count) TENSORSAN_STEP {
    const Vector value = limiter.Clamp(LoadUpTo(x + from, count));
    if constexpr (kDivides) {
      // With fused arithmetic, one correction gives the rounded quotient in a third of a division's time.
      const Vector guess = value * reciprocal;
      const Vector quotient =
          TENSORSAN_AVX ? hn::MulAdd(hn::NegMulAdd(guess, scale, value), reciprocal, guess) : value / scale;
      StoreCodes(hn::BitCast(kIntegers, quotient + shift) + zero, codes + to, count);
    } else {
      StoreCodes(hn::BitCast(kIntegers, hn::MulAdd(value, reciprocal, shift)) + zero, codes + to, count);
    }
  });
  return limiter.Passed(encoding);
}

inline bool RoundToCodes(const Encoding& encoding, const Block& block, float* x) {
  Limiter limiter(encoding);
  const Vector scale = Splat(encoding.scale);
  const Vector reciprocal = Splat(encoding.reciprocal);
  ForEachVector(block, [&](int64_t at, int64_t, int64_t count) TENSORSAN_STEP {
    const Vector shifted = hn::MulAdd(limiter.Clamp(LoadUpTo(x + at, count)), reciprocal, Splat(kRounder));
    StoreUpTo((shifted - Splat(kRounder)) * scale, x + at, count);
  });
  return limiter.Passed(encoding);
}

class Decoder {
 public:
  HWY_INLINE Decoder(int32_t zero, int32_t flip)
      : bits_(hn::BitCast(kIntegers, Splat(kRounder)) + hn::Set(kIntegers, flip)),
        shift_(Splat(kRounder + static_cast<float>(zero + flip))) {}

  // Codes less their zero point.
  HWY_INLINE Vector Steps(Integers codes) const { return hn::BitCast(kFloats, codes ^ bits_) - shift_; }

 private:
  Integers bits_;  // They make kRounder + code, which needs no conversion.
  Vector shift_;
};

inline void Decode(float scale, int32_t zero, int32_t flip, const Block& block, const uint8_t* codes,
                   float* x) {
  const Decoder decoder(zero, flip);
  const Vector factor = Splat(scale);
  ForEachVector(block, [&](int64_t to, int64_t from, int64_t count) TENSORSAN_STEP {
    StoreUpTo(decoder.Steps(LoadCodes(codes + from, count)) * factor, x + to, count);
  });
}

// The spare lanes of `x` hold zeros.
inline bool EncodeSum(const CodeSum& sum, const Block& block, const float* x, const uint8_t* addend,
                      uint8_t* codes) {
  Limiter product_limiter(sum.product);
  Limiter limiter(sum.result);
  const Decoder decoder(sum.addend_zero, sum.addend_flip);
  const Vector product_reciprocal = Splat(sum.product.reciprocal);
  const Vector product_scale = Splat(sum.product.scale);
  const Vector addend_scale = Splat(sum.addend_scale);
  const Vector reciprocal = Splat(sum.result.reciprocal);
  const Integers zero = hn::Set(kIntegers, sum.result.zero);
  ForEachVector(block, [&](int64_t from, int64_t to, int64_t count) TENSORSAN_STEP {
    const Vector steps =
        hn::MulAdd(product_limiter.Clamp(Load(x + from)), product_reciprocal, Splat(kRounder)) -
        Splat(kRounder);
    Vector value =
        hn::MulAdd(steps, product_scale, decoder.Steps(LoadCodes(addend + to, count)) * addend_scale);
    if (count < kLanes) value = hn::IfThenElseZero(hn::FirstN(kFloats, count), value);
    StoreCodes(hn::BitCast(kIntegers, hn::MulAdd(limiter.Clamp(value), reciprocal, Splat(kRounder))) + zero,
               codes + to, count);
  });
  return product_limiter.Passed(sum.product) || limiter.Passed(sum.result);
}

inline Extremes FindExtremes(const float* x, int64_t count) {
  Vector least[2] = {Zeros(), Zeros()};
  Vector most[2] = {Zeros(), Zeros()};
  auto nan = hn::IsNaN(Zeros());
  for (int64_t i = 0; i < count; i += 2 * kLanes) {
    TENSORSAN_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int64_t at = std::min(i + half * kLanes, count - 1);
      const Vector value = LoadUpTo(x + at, count - at);
      least[half] = AtMost(least[half], value);
      most[half] = AtLeast(most[half], value);
      nan = hn::Or(nan, hn::IsNaN(value));
    }
  }
  return {hn::GetLane(hn::MinOfLanes(kFloats, AtMost(least[0], least[1]))),
          hn::GetLane(hn::MaxOfLanes(kFloats, AtLeast(most[0], most[1]))), !hn::AllFalse(kFloats, nan)};
}

inline int32_t SumCodes(const uint8_t* codes, int64_t count) {
  constexpr int64_t kStep = hn::MaxLanes(kBytes);
  constexpr hn::ScalableTag<uint64_t> kSums;
  auto sums = hn::Zero(kSums);
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) sums += hn::SumsOf8(hn::LoadU(kBytes, codes + i));
  auto sum = static_cast<int32_t>(hn::GetLane(hn::SumOfLanes(kSums, sums)));
  for (; i < count; ++i) sum += codes[i];
  return sum;
}

inline void FlipCodes(const uint8_t* codes, int64_t count, int32_t flip, uint8_t* flipped) {
  constexpr int64_t kStep = hn::MaxLanes(kBytes);
  const auto flips = hn::Set(kBytes, static_cast<uint8_t>(flip));
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep)
    hn::StoreU(hn::LoadU(kBytes, codes + i) ^ flips, kBytes, flipped + i);
  for (; i < count; ++i) flipped[i] = codes[i] ^ flip;
}

inline void RaiseCodes(const uint8_t* codes, int64_t count, int32_t flip, uint8_t* highest) {
  constexpr int64_t kStep = hn::MaxLanes(kBytes);
  const auto flips = hn::Set(kBytes, static_cast<uint8_t>(flip));
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    const auto larger = hn::Max(hn::LoadU(kBytes, codes + i) ^ flips, hn::LoadU(kBytes, highest + i) ^ flips);
    hn::StoreU(larger ^ flips, kBytes, highest + i);
  }
  for (; i < count; ++i) highest[i] = (codes[i] ^ flip) > (highest[i] ^ flip) ? codes[i] : highest[i];
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
