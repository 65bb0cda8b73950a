#pragma once

#include "kernels/simd/vector-inl.h"

// Every function keeps a NaN, and raises a fault flag only where its true result calls for one. So a lane
// never takes part in arithmetic that could overflow on the side of a selection that it does not use. The
// polynomials are weighted minimax fits, lowest power first.

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

template <size_t kTerms>
HWY_INLINE Vector Polynomial(Vector x, const float (&coefficients)[kTerms]) {
  Vector sum = Splat(coefficients[kTerms - 1]);
  TENSORSAN_UNROLL
  for (size_t i = 2; i <= kTerms; ++i) sum = hn::MulAdd(sum, x, Splat(coefficients[kTerms - i]));
  return sum;
}

HWY_INLINE Vector Magnitude(Vector x) { return hn::AndNot(Splat(-0.0f), x); }
HWY_INLINE Vector WithSignOf(Vector x, Vector magnitude) {
  return hn::Or(magnitude, hn::And(Splat(-0.0f), x));
}

// Adding this rounds a small float to a whole number, which is then in the low bits, biased as an exponent
// is.
inline constexpr float kRounder = 0x1.8p23f + 127;

// 2^n, from n + kRounder.
HWY_INLINE Vector PowerOfTwo(Vector rounded) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kBits, rounded)));
}

inline constexpr float kLog2E = 1.44269504f;
inline constexpr float kLn2High = 0.693359375f;  // Its product with an exponent is exact.
inline constexpr float kLn2Low = -2.12194440e-4f;
inline constexpr float kExpUnderflow = -104;  // Below this, exp rounds to zero.

// exp(x) * 2^shift, which must be a normal float.
HWY_INLINE Vector ShiftedExp(Vector x, Vector shift) {
  const Vector rounder = Splat(kRounder) + shift;
  const Vector rounded = hn::MulAdd(x, Splat(kLog2E), rounder);
  const Vector n = rounded - rounder;
  const Vector r = hn::NegMulAdd(n, Splat(kLn2Low), hn::NegMulAdd(n, Splat(kLn2High), x));
  return Polynomial(r, {1, 1, 0.49999994f, 0.166665211f, 0.0416682661f, 0.0083686756f, 0.00138207432f}) *
         PowerOfTwo(rounded);
}

// Masked scores are set aside at once: arithmetic that underflows is very slow on some CPUs.
HWY_INLINE Vector ExpOfNonPositive(Vector x) {
  const auto vanishes = x < Splat(kExpUnderflow);
  return hn::IfThenZeroElse(vanishes,
                            ShiftedExp(hn::IfThenZeroElse(vanishes, x), Splat(64)) * Splat(0x1p-64f));
}

HWY_INLINE Vector Exp(Vector x) {
  const auto ordinary = hn::And(x > Splat(kExpUnderflow), x < Splat(kInfinity));
  const Vector bounded = AtMost(hn::IfThenElseZero(ordinary, x), Splat(90));
  // The last product alone leaves the normal range, so it rounds, or overflows, as the true result does.
  const auto negative = bounded < Zeros();
  const Vector result = ShiftedExp(bounded, hn::IfThenElse(negative, Splat(64), Splat(-64))) *
                        hn::IfThenElse(negative, Splat(0x1p-64f), Splat(0x1p64f));
  return hn::IfThenElse(ordinary, result, AtLeast(x, Zeros()));
}

// log(x * 2^shift), for a positive, normal x.
HWY_INLINE Vector LogOfNormal(Vector x, Vector shift) {
  // x = 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  constexpr uint32_t kSqrtHalf = 0x3f3504f3;
  constexpr uint32_t kOne = 0x3f800000;
  const auto bits = hn::BitCast(kBits, x) + hn::Set(kBits, kOne - kSqrtHalf);
  const auto exponent = hn::Or(hn::ShiftRight<23>(bits), hn::BitCast(kBits, Splat(0x1p23f)));
  const Vector n = hn::BitCast(kFloats, exponent) - Splat(0x1p23f + 127) + shift;
  const auto mantissa = hn::And(bits, hn::Set(kBits, 0x7fffff)) + hn::Set(kBits, kSqrtHalf);
  const Vector f = hn::BitCast(kFloats, mantissa) - Splat(1);
  // log(1 + f) = 2 atanh(s), whose first term 2s equals f - sf.
  const Vector s = f / (f + Splat(2));
  const Vector square = s * s;
  const Vector rest = square * Polynomial(square, {2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9});
  return hn::MulAdd(n, Splat(kLn2High), hn::MulAdd(n, Splat(kLn2Low), hn::NegMulAdd(s, f - rest, f)));
}

HWY_INLINE Vector Log(Vector x) {
  const auto tiny = x < Splat(std::numeric_limits<float>::min());
  const auto finite = x < Splat(kInfinity);
  if (HWY_LIKELY(hn::AllTrue(kFloats, hn::AndNot(tiny, finite)))) return LogOfNormal(x, Zeros());

  const auto ordinary = hn::And(x > Zeros(), finite);
  const Vector scaled =
      hn::IfThenElse(ordinary, x, Splat(1)) * hn::IfThenElse(tiny, Splat(0x1p24f), Splat(1));
  const Vector result = LogOfNormal(scaled, hn::IfThenElseZero(tiny, Splat(-24)));
  // A square root and a division give the special values, each with its flag.
  const auto zero = x == Zeros();
  const Vector pole = Splat(-1) / hn::IfThenElse(zero, Magnitude(x), Splat(1));
  return hn::IfThenElse(ordinary, result, hn::IfThenElse(zero, pole, hn::Sqrt(x)));
}

HWY_INLINE Vector Sigmoid(Vector x) {
  const Vector small = ExpOfNonPositive(hn::Or(Splat(-0.0f), x));
  return hn::IfThenElse(x < Zeros(), small, Splat(1)) / (small + Splat(1));
}

HWY_INLINE Vector Tanh(Vector x) {
  const Vector a = AtMost(Magnitude(x), Splat(10));
  const Vector square = a * a;
  const Vector series =
      Polynomial(square, {-0.333332837f, 0.133314863f, -0.0537431724f, 0.0206497088f, -0.00571620278f});
  const Vector far = Splat(1) - Splat(2) / (ShiftedExp(a + a, Zeros()) + Splat(1));
  return WithSignOf(x, hn::IfThenElse(a < Splat(0.625f), hn::MulAdd(a * square, series, a), far));
}

inline constexpr float kTailEnd = 6;

// The chance that a standard normal variable exceeds `a`, for `a` from 0 to kTailEnd, by way of its log2.
HWY_INLINE Vector NormalTail(Vector a) {
  const Vector log2 = Polynomial(a, {-1, -1.15110791f, -0.459177285f, -0.052609466f, 0.00725077838f,
                                     -0.000295537844f, -0.000115226598f, 2.34994914e-05f, -1.44195087e-06f});
  const Vector rounded = log2 + Splat(kRounder);
  const Vector f = log2 - (rounded - Splat(kRounder));
  return Polynomial(f, {1, 0.693147004f, 0.240222469f, 0.0555071123f, 0.00967129413f, 0.0013269406f}) *
         PowerOfTwo(rounded);
}

HWY_INLINE Vector Erf(Vector x) {
  constexpr float kSqrt2 = 1.41421356f;
  const Vector a = AtMost(Magnitude(x), Splat(kTailEnd / kSqrt2));
  const Vector series = Polynomial(
      a * a, {0.128379166f, -0.37612623f, 0.112834282f, -0.0268369671f, 0.00511881243f, -0.000677984732f});
  const Vector far = hn::NegMulAdd(Splat(2), NormalTail(a * Splat(kSqrt2)), Splat(1));
  return WithSignOf(x, hn::IfThenElse(a < Splat(0.75f), hn::MulAdd(a, series, a), far));
}

// Up to here, a count of half turns has 13 bits, so its products with the first three parts of pi are exact.
inline constexpr float kWidestAngle = 12000;

template <bool kCosine>
HWY_NOINLINE void WaveOfWideAngles(const float* x, float* y) {
  for (int64_t i = 0; i < kLanes; ++i) {
    if (!std::isless(std::abs(x[i]), kWidestAngle)) y[i] = kCosine ? std::cos(x[i]) : std::sin(x[i]);
  }
}

// The sine or the cosine, by the sine's series around the nearest zero.
template <bool kCosine>
HWY_INLINE Vector Wave(Vector x) {
  constexpr float kWholeRounder = 0x1.8p23f;
  const auto is_narrow = Magnitude(x) < Splat(kWidestAngle);
  Vector r = hn::IfThenElseZero(is_narrow, x);
  const Vector half = Splat(kCosine ? 0.5f : 0);
  const Vector rounded = hn::MulAdd(r, Splat(0.318309886f), half) + Splat(kWholeRounder);
  const Vector turns = rounded - Splat(kWholeRounder) - half;
  TENSORSAN_UNROLL
  for (const float part : {0x1.92p1f, 0x1.fb4p-11f, 0x1.444p-23f, 0x1.68c234p-38f})
    r = hn::NegMulAdd(turns, Splat(part), r);
  const Vector square = r * r;
  const Vector series = Polynomial(
      square, {-1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880, -1.0f / 39916800, 1.0f / 6227020800.0f});
  const Vector flip = hn::BitCast(kFloats, hn::ShiftLeft<31>(hn::BitCast(kBits, rounded)));
  Vector wave = hn::Xor(Clamp(hn::MulAdd(r * square, series, r), -1, 1), flip);
  if constexpr (!kCosine) wave = hn::IfThenElse(x == Zeros(), x, wave);  // The sums lose the sign of a zero.
  if (HWY_LIKELY(hn::AllTrue(kFloats, is_narrow))) return wave;
  HWY_ALIGN float lanes[2][kLanes];
  Store(x, lanes[0]);
  Store(wave, lanes[1]);
  WaveOfWideAngles<kCosine>(lanes[0], lanes[1]);
  return Load(lanes[1]);
}

// As by its definition, GELU turns -inf into NaN.
HWY_INLINE Vector Gelu(Vector x) {
  const Vector a = Magnitude(x);
  const Vector tail = hn::IfThenElseZero(a < Splat(kTailEnd), NormalTail(AtMost(a, Splat(kTailEnd))));
  return x * hn::IfThenElse(x < Zeros(), tail, Splat(1) - tail);
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
HWY_INLINE Vector GeluTanh(Vector x) {
  constexpr float kScale = 1.59576912f;  // 2 sqrt(2 / pi)
  const Vector bounded = Clamp(x, -20, 20);
  return x * Sigmoid(bounded * Polynomial(bounded * bounded, {kScale, kScale * 0.044715f}));
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
