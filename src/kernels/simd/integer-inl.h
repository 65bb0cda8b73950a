#pragma once

#include "kernels/simd/code-inl.h"
#include "kernels/simd/code_lines-inl.h"

// Products of 8-bit codes, and the table of all the loops on codes.
HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

inline constexpr int kIntegerRows = HWY_TARGET == HWY_AVX3 ? 6 : 4;
inline constexpr int kIntegerVectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;
inline constexpr int64_t kIntegerPanel = kIntegerVectors * kLanes;

#if TENSORSAN_AVX
HWY_INLINE Integers SumPairs(Integers a, Integers b) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_madd_epi16(a.raw, b.raw)};
#else
  return {_mm256_madd_epi16(a.raw, b.raw)};
#endif
}

HWY_INLINE Integers SumQuads(Integers codes, Integers weights) {
#if HWY_TARGET == HWY_AVX3
  const Integers pairs{_mm512_maddubs_epi16(codes.raw, weights.raw)};
#else
  const Integers pairs{_mm256_maddubs_epi16(codes.raw, weights.raw)};
#endif
  return SumPairs(pairs, hn::Set(kIntegers, 0x00010001));
}

template <Dot kDot>
HWY_INLINE Integers AddQuads(Integers sum, Integers codes, Integers weights) {
  if constexpr (kDot == Dot::kVnni) {
    // The intrinsic would need a target of its own, and g++ 12 copies its accumulator in each step.
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(codes.raw), "v"(weights.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(codes.raw), "x"(weights.raw));
#endif
    return sum;
  } else if constexpr (kDot == Dot::kPairs) {
    return sum + SumQuads(codes, weights);
  } else {
    const Integers low_bits = hn::Set(kIntegers, 0x7F7F7F7F);
    return sum + SumQuads(codes & low_bits, weights) + SumQuads(hn::AndNot(low_bits, codes), weights);
  }
}

// A code's upper half is zero, so that of the weight does not matter.
HWY_INLINE Integers MultiplyCodes(Integers codes, Integers weights) { return SumPairs(codes, weights); }
#else
template <Dot>
HWY_INLINE Integers AddQuads(Integers sum, Integers codes, Integers weights) {
  TENSORSAN_UNROLL
  for (int shift = 0; shift < 32; shift += 8) {
    sum += (hn::ShiftRightSame(codes, shift) & hn::Set(kIntegers, 0xFF)) *
           hn::ShiftRight<24>(hn::ShiftLeftSame(weights, 24 - shift));
  }
  return sum;
}

HWY_INLINE Integers MultiplyCodes(Integers codes, Integers weights) { return codes * weights; }
#endif

HWY_INLINE Integers LoadIntegers(const void* from) {
  return hn::LoadU(kIntegers, static_cast<const int32_t*>(from));
}

HWY_INLINE Vector Scaled(Integers sums, const PanelTerms& terms, int64_t column, bool gives_sums) {
  if (gives_sums) return hn::BitCast(kFloats, sums);
  return hn::MulAdd(hn::ConvertTo(kFloats, sums), Load(&terms.scales[column]), Load(&terms.biases[column]));
}

template <Dot kDot, int kRows, int kVectors>
HWY_INLINE void AddQuadOfTile(const uint8_t* a, int64_t stride, const int8_t* b, const std::byte* prefetch,
                              Integers (&sums)[kRows * kVectors]) {
  __builtin_prefetch(prefetch, 0, 2);
  Integers weights[kVectors];
  TENSORSAN_UNROLL
  for (int v = 0; v < kVectors; ++v) weights[v] = LoadIntegers(b + v * kLanes * kQuad);
  TENSORSAN_UNROLL
  for (int r = 0; r < kRows; ++r) {
    int32_t quad = 0;
    std::memcpy(&quad, a + r * stride, kQuad);
    TENSORSAN_UNROLL
    for (int v = 0; v < kVectors; ++v)
      sums[r * kVectors + v] = AddQuads<kDot>(sums[r * kVectors + v], hn::Set(kIntegers, quad), weights[v]);
  }
}

template <Dot kDot, int kRows, int kVectors>
void MultiplyTile(const IntegerTile& tile) {
  constexpr int64_t kQuadBytes = kVectors * kLanes * kQuad;
  const PanelTerms& terms = *tile.terms;
  Integers sums[kRows * kVectors];
  TENSORSAN_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) sums[i] = LoadIntegers(&terms.offsets[i % kVectors * kLanes]);

  const int64_t stride = tile.a_stride;
  const int64_t prefetch_step = tile.prefetch_step;
  const std::byte* prefetch = tile.prefetch;
  const uint8_t* const a = tile.a;
  const int8_t* const b = tile.b;
  const int64_t quads = tile.quads;
  if constexpr (TENSORSAN_AVX && kDot == Dot::kHalves) {
    const uint16_t* next = tile.order + 1;
    const uint16_t* const end = next + quads;
    for (const uint16_t* risky = next + tile.order[0]; next < risky; ++next, prefetch += prefetch_step)
      AddQuadOfTile<Dot::kPairs, kRows, kVectors>(a + *next * kQuad, stride, b + *next * kQuadBytes, prefetch,
                                                  sums);
    for (; next < end; ++next, prefetch += prefetch_step)
      AddQuadOfTile<kDot, kRows, kVectors>(a + *next * kQuad, stride, b + *next * kQuadBytes, prefetch, sums);
  } else {
    const int8_t* weights = b;
    for (const uint8_t *codes = a, *end = a + quads * kQuad; codes < end;
         codes += kQuad, weights += kQuadBytes, prefetch += prefetch_step)
      AddQuadOfTile<kDot, kRows, kVectors>(codes, stride, weights, prefetch, sums);
  }

  if (tile.row_sums != nullptr) {
    TENSORSAN_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      sums[i] -=
          hn::Set(kIntegers, tile.row_sums[i / kVectors]) * LoadIntegers(&terms.zeros[i % kVectors * kLanes]);
  }
  if (uint8_t* const codes = tile.target.codes) {
    Encoder encoder(tile.target);
    const int64_t last_columns = tile.last_columns;
    const int64_t code_stride = tile.target.stride;
    TENSORSAN_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int64_t column = i % kVectors * kLanes;
      encoder.Store(Scaled(sums[i], terms, column, false), codes + i / kVectors * code_stride + column,
                    i % kVectors == kVectors - 1 ? last_columns : kLanes);
    }
    return encoder.Finish();
  }
  float* const c = tile.c;
  const int64_t c_stride = tile.c_stride;
  const bool gives_sums = tile.gives_sums;
  TENSORSAN_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int64_t column = i % kVectors * kLanes;
    Store(Scaled(sums[i], terms, column, gives_sums), c + i / kVectors * c_stride + column);
  }
}

// Several pixels at a time share the loads of the weights, and the cost of the loop.
template <int kPixels, int kVectors, bool kWhole>
HWY_INLINE void SlideCodesAt(const DepthwiseTile& tile, int64_t pixel, int64_t first) {
  const Integers flip = hn::Set(kIntegers, tile.flip);
  const int64_t count = kWhole ? kLanes : tile.channels - first;
  Integers sums[kPixels * kVectors];
  TENSORSAN_UNROLL
  for (int i = 0; i < kPixels * kVectors; ++i)
    sums[i] = LoadIntegers(&tile.terms->offsets[first + i % kVectors * kLanes]);
  for (int64_t tap = 0; tap < tile.tap_count; ++tap) {
    const int32_t* weights = tile.weights + tap * kIntegerPanel + first;
    TENSORSAN_UNROLL
    for (int i = 0; i < kPixels * kVectors; ++i) {
      const uint8_t* codes =
          tile.taps[(pixel + i / kVectors) * tile.tap_count + tap] + tile.first_channel + first;
      const int64_t lane = i % kVectors * kLanes;
      sums[i] += MultiplyCodes(LoadCodes(codes + lane, count) ^ flip, LoadIntegers(weights + lane));
    }
  }
  TENSORSAN_UNROLL
  for (int i = 0; i < kPixels * kVectors; ++i) {
    const int64_t column = first + i % kVectors * kLanes;
    Store(Scaled(sums[i], *tile.terms, column, tile.gives_sums),
          tile.c + (pixel + i / kVectors) * kIntegerPanel + column);
  }
}

template <int kVectors, bool kWhole>
HWY_INLINE void SlideCodesOver(const DepthwiseTile tile, int64_t first) {
  constexpr int kPixels = kVectors > 2 ? 2 : 4;
  int64_t pixel = 0;
  for (; pixel + kPixels <= tile.pixels; pixel += kPixels)
    SlideCodesAt<kPixels, kVectors, kWhole>(tile, pixel, first);
  for (; pixel < tile.pixels; ++pixel) SlideCodesAt<1, kVectors, kWhole>(tile, pixel, first);
}

inline void SlideCodes(const DepthwiseTile& tile) {
  if (tile.channels == kIntegerPanel) return SlideCodesOver<kIntegerVectors, true>(tile, 0);
  int64_t first = 0;
  for (; first + 2 * kLanes <= tile.channels; first += 2 * kLanes) SlideCodesOver<2, true>(tile, first);
  for (; first + kLanes <= tile.channels; first += kLanes) SlideCodesOver<1, true>(tile, first);
  if (first < tile.channels) SlideCodesOver<1, false>(tile, first);
}

template <Dot kDot, int kRows>
inline constexpr std::array<void (*)(const IntegerTile&), 4> kTilesOfHeight = {
    MultiplyTile<kDot, kRows, 1>, MultiplyTile<kDot, kRows, 2>,
    MultiplyTile<kDot, kRows, std::min(3, kIntegerVectors)>, MultiplyTile<kDot, kRows, kIntegerVectors>};

// Other targets have one way to multiply.
template <Dot kWanted, Dot kDot = TENSORSAN_AVX ? kWanted : Dot::kHalves>
inline constexpr std::array kIntegerTiles = {kTilesOfHeight<kDot, kIntegerRows>, kTilesOfHeight<kDot, 2>,
                                             kTilesOfHeight<kDot, 1>};

inline constexpr IntegerLoops kIntegerLoops = {
    .lanes = kLanes,
    .panel_width = kIntegerPanel,
    .tile_rows = {kIntegerRows, 2, 1},
    .tiles = {kIntegerTiles<Dot::kVnni>, kIntegerTiles<Dot::kPairs>, kIntegerTiles<Dot::kHalves>},
    .depthwise = SlideCodes,
    .depthwise_lines = {{{SlideLines<false, 1>, SlideLines<false, 2>},
                         {SlideLines<true, 1>, SlideLines<true, 2>}}},
    .flip_codes = FlipCodes,
    .sum_codes = SumCodes,
    .encode = Encode<true>,
    .encode_quickly = Encode<false>,
    .round_to_codes = RoundToCodes,
    .encode_sum = EncodeSum,
    .decode = Decode,
    .extremes = FindExtremes,
    .raise_codes = RaiseCodes,
};

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
