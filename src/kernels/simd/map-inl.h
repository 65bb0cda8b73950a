#pragma once

#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

HWY_INLINE Vector ScaleNegatives(Vector x, Vector slope) {
  return x * hn::IfThenElse(x < Zeros(), slope, Splat(1));
}

template <Opcode kOpcode>
HWY_INLINE Vector Evaluate(Vector x, Vector y, float alpha, float beta) {
  using enum Opcode;
  if constexpr (kOpcode == kNeg) return hn::Neg(x);
  if constexpr (kOpcode == kAbs) return Magnitude(x);
  if constexpr (kOpcode == kSqrt) return hn::Sqrt(x);
  if constexpr (kOpcode == kReciprocal) return Splat(1) / x;
  if constexpr (kOpcode == kExp) return Exp(x);
  if constexpr (kOpcode == kLog) return Log(x);
  if constexpr (kOpcode == kErf) return Erf(x);
  if constexpr (kOpcode == kSin) return Wave<false>(x);
  if constexpr (kOpcode == kCos) return Wave<true>(x);
  if constexpr (kOpcode == kTanh) return Tanh(x);
  if constexpr (kOpcode == kSigmoid) return Sigmoid(x);
  if constexpr (kOpcode == kRelu) return AtLeast(x, Zeros());
  if constexpr (kOpcode == kLeakyRelu) return ScaleNegatives(x, Splat(alpha));
  if constexpr (kOpcode == kClip) return Clamp(x, alpha, beta);
  if constexpr (kOpcode == kHardSigmoid) return HardSigmoid(x, alpha, beta);
  if constexpr (kOpcode == kHardSwish) return HardSwish(x);
  if constexpr (kOpcode == kGelu) return Gelu(x);
  if constexpr (kOpcode == kGeluTanh) return GeluTanh(x);
  if constexpr (kOpcode == kSilu) return x * Sigmoid(x);
  if constexpr (kOpcode == kAffine) return x * Splat(alpha) + Splat(beta);
  if constexpr (kOpcode == kAdd) return x + y;
  if constexpr (kOpcode == kSub) return x - y;
  if constexpr (kOpcode == kMul) return x * y;
  if constexpr (kOpcode == kDiv) return x / y;
  if constexpr (kOpcode == kMax) return Maximum(x, y);
  if constexpr (kOpcode == kMin) return Minimum(x, y);
  if constexpr (kOpcode == kPRelu) return ScaleNegatives(x, y);
}

// Walks along a row of an operand. A splat is read from a copy that never advances, so one loop serves all.
class RowReader {
 public:
  HWY_INLINE RowReader(const MapOperand& operand, int64_t row, float* spare)
      : next_(operand.data + row * operand.row_stride), step_(operand.splat ? 0 : kLanes) {
    if (operand.splat) {
      Store(Splat(*next_), spare);
      next_ = spare;
    }
  }

  HWY_INLINE Vector Next() {
    const Vector value = Load(next_);
    next_ += step_;
    return value;
  }

  HWY_INLINE Vector Last(int64_t count) const { return LoadUpTo(next_, count); }

 private:
  const float* next_;
  int64_t step_;
};

template <Opcode kOpcode>
void Map(const MapTile& tile) {
  constexpr int kSecond = IsBinary(kOpcode) ? 1 : 0;
  const int64_t columns = tile.columns;
  const float alpha = tile.alpha;
  const float beta = tile.beta;
  HWY_ALIGN float spare[2][kLanes];
  for (int64_t row = 0; row < tile.rows; ++row) {
    RowReader x(tile.operands[0], row, spare[0]);
    RowReader y(tile.operands[kSecond], row, spare[1]);
    float* output = tile.output + row * tile.output_stride;
    int64_t i = 0;
    for (; i + 2 * kLanes <= columns; i += 2 * kLanes) {
      const Vector first = Evaluate<kOpcode>(x.Next(), y.Next(), alpha, beta);
      const Vector second = Evaluate<kOpcode>(x.Next(), y.Next(), alpha, beta);
      Store(first, output + i);
      Store(second, output + i + kLanes);
    }
    for (; i < columns; i += kLanes) {
      const int64_t count = columns - i;
      const Vector value = Evaluate<kOpcode>(count < kLanes ? x.Last(count) : x.Next(),
                                             count < kLanes ? y.Last(count) : y.Next(), alpha, beta);
      StoreUpTo(value, output + i, count);
    }
  }
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
