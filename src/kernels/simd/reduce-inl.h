#pragma once

#include <bit>

#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

// A fold has an identity, a Term for each value, and a Combine that joins terms.
struct SumFold {
  static constexpr float kIdentity = 0;
  static HWY_INLINE Vector Term(Vector x) { return x; }
  static HWY_INLINE Vector Combine(Vector a, Vector b) { return a + b; }
  static HWY_INLINE float Across(Vector x) { return SumLanes(x); }
};

template <bool kLargest>
struct ExtremeFold {
  static constexpr float kIdentity = kLargest ? -kInfinity : kInfinity;
  static HWY_INLINE Vector Term(Vector x) { return x; }
  static HWY_INLINE Vector Combine(Vector a, Vector b) { return kLargest ? Maximum(a, b) : Minimum(a, b); }
  static HWY_INLINE float Across(Vector x) {
    if (!hn::AllFalse(kFloats, hn::IsNaN(x))) return std::numeric_limits<float>::quiet_NaN();
    return hn::GetLane(kLargest ? hn::MaxOfLanes(kFloats, x) : hn::MinOfLanes(kFloats, x));
  }
};

// For softmax, where a NaN spreads through the sum anyway.
struct PeakFold : ExtremeFold<true> {
  static HWY_INLINE Vector Combine(Vector a, Vector b) { return AtLeast(a, b); }
};

struct DeviationFold : SumFold {
  Vector center;
  HWY_INLINE Vector Term(Vector x) const { return x - center; }
};

struct SquareFold : SumFold {
  Vector center;
  Vector correction;
  HWY_INLINE Vector Term(Vector x) const {
    const Vector deviation = x - center - correction;
    return deviation * deviation;
  }
};

// exp(x - peak), where the difference itself may be out of range, as it is for a mask of the lowest float.
HWY_INLINE Vector ExpBelowPeak(Vector x, Vector peak) {
  const Vector half = AtLeast(hn::MulSub(x, Splat(0.5f), peak * Splat(0.5f)), Splat(-100));
  return ExpOfNonPositive(half + half);
}

// Long sums are made of blocks of this many terms per accumulator, which bounds their rounding error.
inline constexpr int64_t kFoldBlock = 256;

template <typename Fold>
HWY_INLINE float FoldRow(const Fold& fold, const float* x, int64_t count) {
  constexpr int64_t kStep = 4 * kLanes;
  const Vector identity = Splat(Fold::kIdentity);
  Vector total = identity;
  int64_t i = 0;
  while (i + kStep <= count) {
    Vector parts[4] = {identity, identity, identity, identity};
    for (const int64_t end = std::min(count, i + kFoldBlock * kStep); i + kStep <= end; i += kStep) {
      TENSORSAN_UNROLL
      for (int p = 0; p < 4; ++p) parts[p] = Fold::Combine(parts[p], fold.Term(Load(x + i + p * kLanes)));
    }
    total = Fold::Combine(
        total, Fold::Combine(Fold::Combine(parts[0], parts[1]), Fold::Combine(parts[2], parts[3])));
  }
  for (; i < count; i += kLanes) {
    const Vector term = fold.Term(LoadUpTo(x + i, count - i));
    const auto real = hn::FirstN(kFloats, std::min(count - i, kLanes));
    total = Fold::Combine(total, hn::IfThenElse(real, term, identity));
  }
  return Fold::Across(total);
}

// Folds down kVectors vectors of columns, of which `columns` are real.
template <int kVectors, typename Fold>
HWY_INLINE Sums<1, kVectors> FoldColumns(const Fold& fold, const MatrixView& x, int64_t column,
                                         int64_t columns) {
  Sums<1, kVectors> total(Splat(Fold::kIdentity));
  for (int64_t first = 0; first < x.rows; first += kFoldBlock) {
    Sums<1, kVectors> part(Splat(Fold::kIdentity));
    for (int64_t r = first; r < std::min(first + kFoldBlock, x.rows); ++r) {
      TENSORSAN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Vector value = LoadUpTo(x.data + r * x.stride + column + v * kLanes, part.LanesIn(v, columns));
        part.at[0][v] = Fold::Combine(part.at[0][v], fold.Term(value));
      }
    }
    TENSORSAN_UNROLL
    for (int v = 0; v < kVectors; ++v) total.at[0][v] = Fold::Combine(total.at[0][v], part.at[0][v]);
  }
  return total;
}

template <typename Fold>
void ReduceEachRow(const MatrixView& x, float* y) {
  for (int64_t r = 0; r < x.rows; ++r) y[r] = FoldRow(Fold{}, x.data + r * x.stride, x.columns);
}

template <typename Fold>
void ReduceEachColumn(const MatrixView& x, float* y) {
  constexpr int64_t kWidth = 4 * kLanes;
  int64_t i = 0;
  for (; i + kWidth <= x.columns; i += kWidth) {
    FoldColumns<4>(Fold{}, x, i, kWidth).StoreTo(y + i, 0, kWidth);
  }
  for (; i < x.columns; i += kLanes) {
    FoldColumns<1>(Fold{}, x, i, x.columns - i).StoreTo(y + i, 0, x.columns - i);
  }
}

inline void DivideAll(float* y, int64_t count, int64_t divisor) {
  for (int64_t i = 0; i < count; i += kLanes) {
    StoreUpTo(LoadUpTo(y + i, count - i) / Splat(static_cast<float>(divisor)), y + i, count - i);
  }
}

inline void ReduceRows(const MatrixView& x, Reduction reduction, float* y) {
  if (reduction == Reduction::kMax) return ReduceEachRow<ExtremeFold<true>>(x, y);
  if (reduction == Reduction::kMin) return ReduceEachRow<ExtremeFold<false>>(x, y);
  ReduceEachRow<SumFold>(x, y);
  if (reduction == Reduction::kMean) DivideAll(y, x.rows, x.columns);
}

inline void ReduceColumns(const MatrixView& x, Reduction reduction, float* y) {
  if (reduction == Reduction::kMax) return ReduceEachColumn<ExtremeFold<true>>(x, y);
  if (reduction == Reduction::kMin) return ReduceEachColumn<ExtremeFold<false>>(x, y);
  ReduceEachColumn<SumFold>(x, y);
  if (reduction == Reduction::kMean) DivideAll(y, x.columns, x.rows);
}

struct ExpFold : SumFold {
  Vector peak;
  HWY_INLINE Vector Term(Vector x) const { return ExpBelowPeak(x, peak); }
};

// The logarithm sums the peaks apart, since a term of 1 would round the small ones away.
struct BelowPeakFold : SumFold {
  Vector peak;
  HWY_INLINE Vector Term(Vector x) const {
    return ExpBelowPeak(x, peak) * hn::IfThenZeroElse(x == peak, Splat(1));
  }
};

struct AtPeakFold : SumFold {
  Vector peak;
  HWY_INLINE Vector Term(Vector x) const { return hn::IfThenElseZero(x == peak, Splat(1)); }
};

// The second term gives back what rounding the sum lost.
HWY_INLINE Vector LogOfSum(Vector peaks, Vector below) {
  const Vector sum = peaks + below;
  return Log(sum) + (below - (sum - peaks)) / sum;
}

inline void LogSoftmaxRow(const float* x, int64_t count, float* y) {
  const Vector peak = Splat(FoldRow(PeakFold{}, x, count));
  const Vector log_sum = LogOfSum(Splat(FoldRow(AtPeakFold{{}, peak}, x, count)),
                                  Splat(FoldRow(BelowPeakFold{{}, peak}, x, count)));
  for (int64_t i = 0; i < count; i += kLanes) {
    StoreUpTo(LoadUpTo(x + i, count - i) - peak - log_sum, y + i, count - i);
  }
}

HWY_INLINE void ExpRow(const float* x, int64_t count, Vector peak, float* y) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) Store(ExpBelowPeak(Load(x + i), peak), y + i);
  if (i < count) StoreUpTo(ExpBelowPeak(LoadUpTo(x + i, count - i), peak), y + i, count - i);
}

HWY_INLINE void ScaleRow(float* y, int64_t count, Vector scale) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) Store(Load(y + i) * scale, y + i);
  if (i < count) StoreUpTo(LoadUpTo(y + i, count - i) * scale, y + i, count - i);
}

// Each pass visits a few rows before the next begins, so that the latencies of short rows overlap.
inline void SoftmaxRows(const MatrixView& x, bool logarithm, float* y) {
  const int64_t count = x.columns;
  if (logarithm) {
    for (int64_t r = 0; r < x.rows; ++r) LogSoftmaxRow(x.data + r * x.stride, count, y + r * x.stride);
    return;
  }
  constexpr int64_t kGroup = 4;
  for (int64_t first = 0; first < x.rows; first += kGroup) {
    const int64_t rows = std::min(kGroup, x.rows - first);
    const float* from = x.data + first * x.stride;
    float* to = y + first * x.stride;
    float scalars[kGroup];
    for (int64_t r = 0; r < rows; ++r) scalars[r] = FoldRow(PeakFold{}, from + r * x.stride, count);
    for (int64_t r = 0; r < rows; ++r) {
      ExpRow(from + r * x.stride, count, Splat(scalars[r]), to + r * x.stride);
    }
    for (int64_t r = 0; r < rows; ++r) scalars[r] = 1 / FoldRow(SumFold{}, to + r * x.stride, count);
    for (int64_t r = 0; r < rows; ++r) ScaleRow(to + r * x.stride, count, Splat(scalars[r]));
  }
}

inline void SoftmaxColumns(const MatrixView& x, bool logarithm, float* y) {
  for (int64_t column = 0; column < x.columns; column += kLanes) {
    const int64_t count = x.columns - column;
    const Vector peak = FoldColumns<1>(PeakFold{}, x, column, count).at[0][0];
    const Vector norm = logarithm
                            ? LogOfSum(FoldColumns<1>(AtPeakFold{{}, peak}, x, column, count).at[0][0],
                                       FoldColumns<1>(BelowPeakFold{{}, peak}, x, column, count).at[0][0])
                            : Splat(1) / FoldColumns<1>(ExpFold{{}, peak}, x, column, count).at[0][0];
    for (int64_t r = 0, i = column; r < x.rows; ++r, i += x.stride) {
      const Vector value = LoadUpTo(x.data + i, count);
      StoreUpTo(logarithm ? value - peak - norm : ExpBelowPeak(value, peak) * norm, y + i, count);
    }
  }
}

inline void Normalize(const NormShape& shape, const NormRow& row) {
  const int64_t count = shape.columns;
  const auto size = static_cast<float>(count);
  Vector mean = Zeros();
  Vector correction = Zeros();  // What one float cannot hold of a mean that is far larger than the spread.
  if (shape.subtract_mean) {
    mean = Splat(FoldRow(SumFold{}, row.x, count) / size);
    correction = Splat(FoldRow(DeviationFold{{}, mean}, row.x, count) / size);
  }
  const float variance = FoldRow(SquareFold{{}, mean, correction}, row.x, count) / size;
  const Vector inverse = Splat(1) / hn::Sqrt(Splat(variance + shape.epsilon));
  const auto [x, scale, bias, y] = row;
  for (int64_t i = 0; i < count; i += kLanes) {
    const int64_t left = count - i;
    const Vector scaled = (LoadUpTo(x + i, left) - mean - correction) * inverse * LoadUpTo(scale + i, left);
    StoreUpTo(bias == nullptr ? scaled : scaled + LoadUpTo(bias + i, left), y + i, left);
  }
}

// In integers, since even a quiet comparison raises a flag on a signalling NaN.
inline bool HasMagnitudeAbove(const std::byte* values, int64_t count, float bound) {
  constexpr int32_t kMagnitude = 0x7fffffff;
  const auto bound_bits = std::bit_cast<int32_t>(bound);
  const hn::ScalableTag<int32_t> integers;
  auto largest = hn::Zero(integers);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto bits = hn::BitCast(integers, LoadBytes(values + i * sizeof(float)));
    largest = hn::Max(largest, hn::And(bits, hn::Set(integers, kMagnitude)));
  }
  bool found = !hn::AllFalse(integers, largest > hn::Set(integers, bound_bits));
  for (; i < count; ++i) {
    int32_t bits = 0;
    std::memcpy(&bits, values + i * sizeof(float), sizeof(bits));
    found |= (bits & kMagnitude) > bound_bits;
  }
  return found;
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
