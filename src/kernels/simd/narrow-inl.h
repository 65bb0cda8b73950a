#pragma once

#include <bit>

#include "kernels/narrow_loops.h"
#include "kernels/simd/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

inline constexpr hn::Rebind<uint16_t, hn::ScalableTag<float>> kHalfBits;

struct Half {
#if HWY_TARGET == HWY_SCALAR
  // Highway's own takes an infinity or a NaN for a number.
  static HWY_INLINE Vector Widen(const uint16_t* from) {
    const uint32_t magnitude = *from & 0x7fffU;
    const uint32_t bits = magnitude < 0x400U
                              ? std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F)
                              : (magnitude << 13) + ((magnitude < 0x7c00U ? 112U : 224U) << 23);
    return Splat(std::bit_cast<float>(bits | (*from & 0x8000U) << 16));
  }
#else
  static constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> kHalves{};
  static HWY_INLINE Vector Widen(const uint16_t* from) {
    return hn::PromoteTo(kFloats, hn::BitCast(kHalves, hn::LoadU(kHalfBits, from)));
  }
  static HWY_INLINE void Shorten(Vector x, uint16_t* to) {
    hn::StoreU(hn::BitCast(kHalfBits, hn::DemoteTo(kHalves, x)), kHalfBits, to);
  }
#endif
};

struct Brain {
  static HWY_INLINE Vector Widen(const uint16_t* from) {
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kBits, hn::LoadU(kHalfBits, from))));
  }

  // A NaN may have all its payload in the half that is dropped.
  static HWY_INLINE void Shorten(Vector x, uint16_t* to) {
    const hn::ScalableTag<int32_t> integers;
    const auto bits = hn::BitCast(integers, x);
    const auto is_nan = hn::And(bits, hn::Set(integers, INT32_MAX)) > hn::Set(integers, 0x7f800000);
    const auto quiet = hn::Or(bits, hn::IfThenElseZero(is_nan, hn::Set(integers, 1 << 22)));
    const auto high = hn::BitCast(integers, hn::ShiftRight<16>(hn::BitCast(kBits, quiet)));
    hn::StoreU(hn::DemoteTo(kHalfBits, high), kHalfBits, to);
  }
};

template <typename Type>
void WidenAll(const uint16_t* from, int64_t count, float* to) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) Store(Type::Widen(from + i), to + i);
  if (i == count) return;
  uint16_t rest[kLanes] = {};
  std::memcpy(rest, from + i, (count - i) * sizeof(uint16_t));
  StoreUpTo(Type::Widen(rest), to + i, count - i);
}

template <typename Type>
void ShortenAll(const float* from, int64_t count, uint16_t* to) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) Type::Shorten(Load(from + i), to + i);
  if (i == count) return;
  uint16_t rest[kLanes];
  Type::Shorten(LoadUpTo(from + i, count - i), rest);
  std::memcpy(to + i, rest, (count - i) * sizeof(uint16_t));
}

template <typename Type, int kRows, int kVectors>
HWY_INLINE void MultiplyNarrowStep(const float* const* a, int64_t k, const uint16_t* b,
                                   Vector (*sums)[kVectors]) {
  TENSORSAN_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Vector weights = Type::Widen(b + v * kLanes);
    TENSORSAN_UNROLL
    for (int r = 0; r < kRows; ++r) sums[r][v] = hn::MulAdd(Splat(a[r][k]), weights, sums[r][v]);
  }
}

// Like GemmF32Tile for so few rows, it keeps several sets of sums, and reads several streams.
template <typename Type, int kRows, int kVectors>
void GemmNarrowTile(const GemmTile& tile, const uint16_t* b) {
  constexpr int64_t kWidth = kVectors * kLanes;
  constexpr int kSets = 4 / kRows;
  constexpr int kStreams = kLanes == 1 ? kSets : 8;
  constexpr int64_t kAhead = 512 / sizeof(uint16_t);
  Sums<kSets * kRows, kVectors> sets;
  const float* a[kRows];
  TENSORSAN_UNROLL
  for (int r = 0; r < kRows; ++r) a[r] = tile.a[r];
  const int64_t share = tile.length / kStreams;
  for (int64_t k = 0; k < share; ++k) {
    TENSORSAN_UNROLL
    for (int i = 0; i < kStreams; ++i) {
      const uint16_t* weights = b + (k + i * share) * kWidth;
      TENSORSAN_UNROLL
      for (int64_t line = 0; line < kWidth; line += kCacheLine / sizeof(uint16_t))
        __builtin_prefetch(weights + kAhead + line);
      MultiplyNarrowStep<Type, kRows>(a, k + i * share, weights, &sets.at[i % kSets * kRows]);
    }
  }
  for (int64_t k = kStreams * share; k < tile.length; ++k)
    MultiplyNarrowStep<Type, kRows>(a, k, b + k * kWidth, sets.at);

  Sums<kRows, kVectors> sums;
  TENSORSAN_UNROLL
  for (int r = 0; r < kSets * kRows; ++r) {
    TENSORSAN_UNROLL
    for (int v = 0; v < kVectors; ++v)
      sums.at[r % kRows][v] = r < kRows ? sets.at[r][v] : sums.at[r % kRows][v] + sets.at[r][v];
  }
  FinishTile(tile, sums);
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

namespace tensorsan::kernels::HWY_NAMESPACE {

template <typename Type, int kRows>
consteval std::array<NarrowLoops::Tile, kMaxTileVectors> NarrowTiles() {
  if constexpr (kTileVectors == 2) {
    return {GemmNarrowTile<Type, kRows, 1>, GemmNarrowTile<Type, kRows, 2>};
  } else {
    return {GemmNarrowTile<Type, kRows, 1>, GemmNarrowTile<Type, kRows, 2>, GemmNarrowTile<Type, kRows, 3>,
            GemmNarrowTile<Type, kRows, 4>};
  }
}

template <typename Type>
consteval NarrowLoops MakeNarrowLoops() {
  NarrowLoops loops = {.widen = WidenAll<Type>, .gemm = {NarrowTiles<Type, 1>(), NarrowTiles<Type, 2>()}};
#if HWY_TARGET != HWY_SCALAR
  loops.shorten = ShortenAll<Type>;
#endif
  return loops;
}

inline constexpr NarrowLoopsByType kNarrowLoops = {MakeNarrowLoops<Half>(), MakeNarrowLoops<Brain>()};

}  // namespace tensorsan::kernels::HWY_NAMESPACE
