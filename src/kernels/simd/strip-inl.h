#pragma once

#include "kernels/layer_loops.h"
#include "kernels/simd/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

// Where a strip's prefetching has got to. It advances a little with each step along the depth, since a burst
// would stall the loop.
struct PrefetchCursor {
  const std::byte* next;
  int64_t step;
};

// `pixel` is the tile's first, and `column` the first of its panel.
// If the pixels are known to be kStep apart, one register addresses them all.
template <int kPixels, int kVectors, int kStep = 0>
HWY_NOINLINE void PanelTile(const Strip& strip, int64_t pixel, int64_t column, PrefetchCursor& cursor) {
  constexpr int64_t kWidth = kVectors * kLanes;
  const int64_t pixel_step = kStep > 0 ? kStep : strip.pixel_step;
  const float* row_input = strip.input + pixel * pixel_step;
  const float* row_weights = strip.weights + column * strip.depth + strip.first_weight * kWidth;
  auto [prefetch, prefetch_step] = cursor;
  Sums<kPixels, kVectors> sums;
  for (int64_t row = 0; row < strip.tap_rows; ++row) {
    const float* weights = row_weights + row * strip.weight_row_step * kWidth;
    for (int64_t tap = 0; tap < strip.tap_columns; ++tap) {
      const float* input = row_input + row * strip.row_step + tap * strip.column_step;
      for (const float* const end = input + strip.length; input != end; ++input, weights += kWidth) {
        if constexpr (kVectors > 1) {  // A tile of one vector is bound by its loads.
          __builtin_prefetch(prefetch, 0, 2);
          prefetch += prefetch_step;
        }
        Vector w[kVectors];
        TENSORSAN_UNROLL
        for (int v = 0; v < kVectors; ++v) w[v] = Load(weights + v * kLanes);
        TENSORSAN_UNROLL
        for (int p = 0; p < kPixels; ++p) {
          const Vector x = Splat(input[p * pixel_step]);
          TENSORSAN_UNROLL
          for (int v = 0; v < kVectors; ++v) sums.at[p][v] = hn::MulAdd(x, w[v], sums.at[p][v]);
          // On Arm, g++ would load all the pixels first, and run out of registers.
          if constexpr (HWY_TARGET == HWY_NEON && kPixels > 4) asm volatile("" ::: "memory");
        }
      }
    }
  }
  cursor.next = prefetch;
  // Keeps the addresses that are used below from being computed, and spilled, before the loop.
  asm volatile("" ::: "memory");
  sums.FinishInto(strip.finish, pixel * strip.output_step + column, column, strip.output, strip.output_step,
                  std::min(strip.columns - column, kWidth));
}

// The last tile steps back over pixels that are already done, if that saves smaller tiles.
template <int kVectors>
HWY_INLINE void PanelPixels(const Strip& strip, int64_t column, PrefetchCursor& cursor) {
  constexpr int kMany = kVectors == kTileVectors ? 6 : 8;
  constexpr int kFew = 4;
  const int64_t pixels = strip.pixels;
  int64_t pixel = 0;
  if constexpr (kLanes > 1 && 2 * kVectors <= kTileVectors) {
    // Most first layers have a stride of two over three colours.
    constexpr int kStep = 6;
    constexpr int kMost = 12;
    for (; strip.pixel_step == kStep && pixel + kMost <= pixels; pixel += kMost) {
      PanelTile<kMost, kVectors, kStep>(strip, pixel, column, cursor);
    }
  }
  for (; pixels >= kMany && pixels - pixel > kFew; pixel += kMany) {
    PanelTile<kMany, kVectors>(strip, std::min(pixel, pixels - kMany), column, cursor);
  }
  for (; pixels >= kFew && pixel < pixels; pixel += kFew) {
    PanelTile<kFew, kVectors>(strip, std::min(pixel, pixels - kFew), column, cursor);
  }
  for (; pixel < pixels; ++pixel) PanelTile<1, kVectors>(strip, pixel, column, cursor);
}

inline void PanelStrip(const Strip& strip) {
  constexpr int64_t kPanel = kTileVectors * kLanes;
  PrefetchCursor cursor = {reinterpret_cast<const std::byte*>(strip.weights), 0};
  if (strip.prefetch.count > 0) {
    const int64_t steps = CeilDivide(strip.pixels, 8) * CeilDivide(strip.columns, kPanel) * strip.depth;
    cursor = {reinterpret_cast<const std::byte*>(strip.prefetch.data),
              std::min<int64_t>(CeilDivide(strip.prefetch.count * sizeof(float), steps), kCacheLine)};
  }
  for (int64_t column = 0; column < strip.columns; column += kPanel) {
    const int64_t vectors = CeilDivide(std::min(strip.columns - column, kPanel), kLanes);
    if (vectors == 1) PanelPixels<1>(strip, column, cursor);
    if (vectors == 2) PanelPixels<2>(strip, column, cursor);
    if constexpr (kTileVectors > 2) {
      if (vectors == 3) PanelPixels<3>(strip, column, cursor);
      if (vectors == 4) PanelPixels<4>(strip, column, cursor);
    }
  }
}

inline constexpr int64_t kWholeVector = -1;

HWY_INLINE Vector LoadWithZeros(const float* from, int64_t count) {
  if (count == kWholeVector) return Load(from);
#if TENSORSAN_AVX
  return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
#else
  return ZeroFrom(count, LoadUpTo(from, count));
#endif
}

// The sums of neighbouring lanes: those of `low`, and then those of `high`.
HWY_INLINE Vector AddPairs(Vector low, Vector high) {
#if HWY_TARGET == HWY_SCALAR
  return low + high;
#else
  return hn::ConcatEven(kFloats, high, low) + hn::ConcatOdd(kFloats, high, low);
#endif
}

// Lane p of the result is the sum of the lanes of `sums[p]`. There are no more of these than lanes.
template <int kPixels>
HWY_INLINE Vector SumEach(Vector (&sums)[kPixels]) {
  TENSORSAN_UNROLL
  for (int lanes = kLanes, count = kPixels; lanes > 1; lanes /= 2, count = (count + 1) / 2) {
    TENSORSAN_UNROLL
    for (int i = 0; i < kPixels; i += 2) {
      if (i < count) sums[i / 2] = AddPairs(sums[i], sums[std::min(i + 1, count - 1)]);
    }
  }
  return sums[0];
}

template <int kPixels, int kColumns>
HWY_INLINE void DotTile(const Strip& strip, int64_t pixel, int64_t column) {
  const int64_t pixel_step = strip.pixel_step;
  const int64_t length = strip.length;
  Vector sums[kPixels * kColumns];
  TENSORSAN_UNROLL
  for (Vector& sum : sums) sum = Zeros();
  const auto add = [&](const float* input, const float* weights, int64_t count) HWY_ATTR
      __attribute__((always_inline)) {
        Vector w[kColumns];
        TENSORSAN_UNROLL
        for (int c = 0; c < kColumns; ++c) w[c] = LoadWithZeros(weights + c * strip.depth, count);
        TENSORSAN_UNROLL
        for (int p = 0; p < kPixels; ++p) {
          const Vector x = LoadWithZeros(input + p * pixel_step, count);
          TENSORSAN_UNROLL
          for (int c = 0; c < kColumns; ++c)
            sums[p * kColumns + c] = hn::MulAdd(x, w[c], sums[p * kColumns + c]);
        }
      };
  for (int64_t row = 0; row < strip.tap_rows; ++row) {
    const float* weights =
        strip.weights + column * strip.depth + strip.first_weight + row * strip.weight_row_step;
    for (int64_t tap = 0; tap < strip.tap_columns; ++tap, weights += length) {
      const float* input = strip.input + pixel * pixel_step + row * strip.row_step + tap * strip.column_step;
      int64_t i = 0;
      for (; i + kLanes <= length; i += kLanes) add(input + i, weights + i, kWholeVector);
      if (i < length) add(input + i, weights + i, length - i);
    }
  }
  HWY_ALIGN float totals[kLanes];
  Store(SumEach(sums), totals);
  TENSORSAN_UNROLL
  for (int i = 0; i < kPixels * kColumns; ++i)
    strip.output[(pixel + i / kColumns) * strip.output_step + column + i % kColumns] = totals[i];
}

template <int kPixels, int kColumns>
HWY_INLINE void DotColumns(const Strip& strip, Range columns) {
  int64_t pixel = 0;
  for (; pixel + kPixels <= strip.pixels; pixel += kPixels) {
    for (int64_t column = columns.begin; column < columns.end; column += kColumns)
      DotTile<kPixels, kColumns>(strip, pixel, column);
  }
  for (; pixel < strip.pixels; ++pixel) {
    for (int64_t column = columns.begin; column < columns.end; column += kColumns)
      DotTile<1, kColumns>(strip, pixel, column);
  }
}

// Vectors run along the inputs, so none of their lanes is idle, however few the columns are.
inline void DotStrip(const Strip& shared_strip) {
  const Strip strip = shared_strip;      // A store through `output` cannot change a copy.
  constexpr int kTogether = kLanes / 4;  // Columns that share each load of the input.
  int64_t done = 0;
  if constexpr (kTogether > 1) {
    done = strip.columns / kTogether * kTogether;
    DotColumns<4, kTogether>(strip, {0, done});
  }
  DotColumns<(kLanes < 8 ? kLanes : 8), 1>(strip, {done, strip.columns});
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
