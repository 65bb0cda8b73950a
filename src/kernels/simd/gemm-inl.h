#pragma once

#include "kernels/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

// With 32 registers a tile is 6x4 vectors, and with 16 it is 6x2.
inline constexpr int kTileVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;

template <int kRows, int kVectors>
HWY_INLINE void MultiplyStep(const float* const (&a)[kRows], int64_t k, const float* b,
                             Vector (*sums)[kVectors]) {
  Vector weights[kVectors];
  TENSORSAN_UNROLL
  for (int v = 0; v < kVectors; ++v) weights[v] = Load(b + v * kLanes);
  TENSORSAN_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const Vector x = Splat(a[r][k]);
    TENSORSAN_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(x, weights[v], sums[r][v]);
    // On Arm, g++ would load all the rows first, and run out of registers.
    if constexpr (HWY_TARGET == HWY_NEON && kRows > 4) asm volatile("" ::: "memory");
  }
}

template <int kRows, int kVectors, int kLocality = 3>
HWY_INLINE void PrefetchTile(const float* tile, int64_t stride) {
  TENSORSAN_UNROLL
  for (int r = 0; r < kRows; ++r) {
    TENSORSAN_UNROLL
    for (int i = 0; i < kVectors * kLanes; i += kCacheLine / sizeof(float)) {
      __builtin_prefetch(tile + r * stride + i, 0, kLocality);
    }
  }
}

// Vectors of a whole cache line use up their operands faster than the hardware fetches them. So a tall
// product asks for B a few steps early, and for each line of A that it reads, for the line of the next tile's
// rows and a row of C.
inline constexpr int64_t kLineElements = kCacheLine / sizeof(float);
inline constexpr int64_t kLeastFetchingLength = kTileRows * kLineElements;

template <int kRows, int kVectors>
HWY_INLINE void MultiplyFetchingAhead(const GemmTile& tile, Vector (*sums)[kVectors]) {
  constexpr int64_t kWidth = kVectors * kLanes;
  const auto address = [](const float* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  const float* b = tile.b;
  const std::byte* prefetch = tile.prefetch;
  const int64_t prefetch_step = tile.prefetch_step;
  const int64_t length = tile.length;
  for (int64_t segment = 0; segment < tile.segments; ++segment) {
    const float* a[kRows];
    TENSORSAN_UNROLL
    for (int r = 0; r < kRows; ++r) a[r] = tile.a[segment * kTileRows + r];
    const uintptr_t next_tile = kRows * (address(a[1]) - address(a[0]));
    for (int64_t first = 0; first < length; first += kLineElements) {
      TENSORSAN_UNROLL
      for (int r = 0; r < kRows; ++r) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): it is a guess, which may lie outside A.
        __builtin_prefetch(reinterpret_cast<const void*>(address(a[r] + first) + next_tile), 0, 2);
      }
      if (segment == 0 && first < kRows * kLineElements) {
        const int64_t row = first / kLineElements * tile.c_stride;
        PrefetchTile<1, kVectors, 2>(tile.c + row, 0);
        if (tile.finish.residual != nullptr) PrefetchTile<1, kVectors, 2>(tile.finish.residual + row, 0);
      }
      const int64_t end = std::min(length, first + kLineElements);
      for (int64_t k = first; k < end; ++k, b += kWidth) {
        __builtin_prefetch(prefetch, 0, 2);
        prefetch += prefetch_step;
        PrefetchTile<1, kVectors>(b + 8 * kWidth, 0);
        MultiplyStep(a, k, b, sums);
      }
    }
  }
}

template <int kRows, int kVectors>
HWY_INLINE void FinishTile(const GemmTile& tile, Sums<kRows, kVectors>& sums) {
  if (tile.accumulate) sums.Add(tile.c, tile.c_stride, tile.columns);
  sums.FinishInto(tile.finish, 0, 0, tile.c, tile.c_stride, tile.columns);
}

template <int kRows, int kVectors>
HWY_NOINLINE void LongGemmF32Tile(const GemmTile& tile) {
  Sums<kRows, kVectors> sums;
  MultiplyFetchingAhead<kRows, kVectors>(tile, sums.at);
  asm volatile("" ::: "memory");  // As below.
  FinishTile(tile, sums);
}

template <int kRows, int kVectors>
void GemmF32Tile(const GemmTile& tile) {
  if constexpr (kLanes == kLineElements && kRows >= kTileRows - 1 && kVectors == kTileVectors) {
    if (tile.tall && tile.length >= kLeastFetchingLength) return LongGemmF32Tile<kRows, kVectors>(tile);
  }
  constexpr int64_t kWidth = kVectors * kLanes;
  // One or two rows have too few sums to hide the latency of an FMA, so they keep several sets. They are also
  // bound by memory, of which many streams draw more than one, so each stream takes its own share of k.
  // AVX2's CPUs draw most with four streams that they prefetch by themselves.
  constexpr bool kFewStreams = HWY_TARGET == HWY_AVX2;
  constexpr int kSets = kRows == 1 ? 4 : kRows == 2 ? 2 : 1;
  constexpr int kStreams = kRows <= 2 ? (kFewStreams ? 4 : 12 / kRows) : 1;
  Sums<kSets * kRows, kVectors> sets;
  PrefetchTile<kRows, kVectors>(tile.c, tile.c_stride);
  if (tile.finish.residual != nullptr) PrefetchTile<kRows, kVectors>(tile.finish.residual, tile.c_stride);

  const float* b = tile.b;
  const std::byte* prefetch = tile.prefetch;
  const int64_t prefetch_step = tile.prefetch_step;
  const int64_t length = tile.length;
  const int64_t share = length / kStreams;
  for (int64_t segment = 0; segment < tile.segments; ++segment) {
    const float* a[kRows];
    TENSORSAN_UNROLL
    for (int r = 0; r < kRows; ++r) a[r] = tile.a[segment * kTileRows + r];
    // Unrolling this any further gains nothing, and makes g++ spill the sums.
    for (int64_t k = 0; k < share; ++k, b += kWidth) {
      __builtin_prefetch(prefetch, 0, 2);
      prefetch += prefetch_step;
      TENSORSAN_UNROLL
      for (int i = 0; i < kStreams; ++i) {
        const float* weights = b + i * share * kWidth;
        if constexpr (kStreams > 1 && !kFewStreams)
          PrefetchTile<1, kVectors>(weights + 512 / sizeof(float), 0);  // NOLINT(bugprone-sizeof-expression)
        MultiplyStep(a, k + i * share, weights, &sets.at[i % kSets * kRows]);
      }
    }
    b += (kStreams - 1) * share * kWidth;
    for (int64_t k = kStreams * share; k < length; ++k, b += kWidth) MultiplyStep(a, k, b, sets.at);
  }
  // Keeps the addresses that are used below from being computed, and spilled, before the loop.
  asm volatile("" ::: "memory");

  Sums<kRows, kVectors> sums;
  TENSORSAN_UNROLL
  for (int r = 0; r < kSets * kRows; ++r) {
    TENSORSAN_UNROLL
    for (int v = 0; v < kVectors; ++v)
      sums.at[r % kRows][v] = r < kRows ? sets.at[r][v] : sums.at[r % kRows][v] + sets.at[r][v];
  }
  FinishTile(tile, sums);
}

template <int kRows>
HWY_INLINE void DotRows(const MatrixView& matrix, int64_t row, const float* x, float* y) {
  Sums<kRows, 1> sums;
  for (int64_t i = 0; i < matrix.columns; i += kLanes) {
    const int64_t count = matrix.columns - i;
    const Vector factor = ZeroFrom(count, LoadUpTo(x + i, count));
    TENSORSAN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vector values = ZeroFrom(count, LoadUpTo(matrix.data + (row + r) * matrix.stride + i, count));
      sums.at[r][0] = hn::MulAdd(values, factor, sums.at[r][0]);
    }
  }
  TENSORSAN_UNROLL
  for (int r = 0; r < kRows; ++r) y[row + r] = SumLanes(sums.at[r][0]);
}

inline void MatrixTimesVector(const MatrixView& matrix, const float* x, float* y) {
  int64_t row = 0;
  for (; row + 4 <= matrix.rows; row += 4) DotRows<4>(matrix, row, x, y);
  for (; row < matrix.rows; ++row) DotRows<1>(matrix, row, x, y);
}

// Several rows at a time, so that memory is read in a few long streams.
inline void VectorTimesMatrix(const MatrixView& matrix, const float* x, float* y) {
  constexpr int64_t kStreams = 8;
  std::fill_n(y, matrix.columns, 0.0f);
  for (int64_t first = 0; first < matrix.rows; first += kStreams) {
    const int64_t end = std::min(first + kStreams, matrix.rows);
    for (int64_t i = 0; i < matrix.columns; i += kLanes) {
      const int64_t count = matrix.columns - i;
      Vector sum = Zeros();
      for (int64_t r = first; r < end; ++r) {
        sum = hn::MulAdd(Splat(x[r]), LoadUpTo(matrix.data + r * matrix.stride + i, count), sum);
      }
      StoreUpTo(sum + LoadUpTo(y + i, count), y + i, count);
    }
  }
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
