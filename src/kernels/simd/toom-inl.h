#pragma once

#include "kernels/layer_loops.h"
#include "kernels/simd/vector-inl.h"

// The transforms of F(4, 5), by interpolation at 0, three pairs of opposite points, and infinity.
HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

inline constexpr float kToomPoints[3] = {1, 0.5f, 2};

// The squares of the points of the two other pairs.
constexpr float OtherSquare(int pair, int other) {
  return kToomPoints[(pair + other) % 3] * kToomPoints[(pair + other) % 3];
}

// The finite points but 0 are the roots of x^6 - kToomMiddle x^4 + kToomMiddle x^2 - 1.
inline constexpr float kToomMiddle = 5.25f;

inline void ToomWeights(const std::array<const float*, kToomTaps>& taps, int64_t count,
                        const std::array<float*, kToomPlanes>& planes) {
  for (int64_t i = 0; i < count; i += kLanes) {
    Vector g[kToomTaps];
    TENSORSAN_UNROLL
    for (int t = 0; t < kToomTaps; ++t) g[t] = taps[t] != nullptr ? Load(taps[t] + i) : Zeros();
    if (planes[0] != nullptr) Store(hn::Neg(g[0]), planes[0] + i);
    TENSORSAN_UNROLL
    for (int pair = 0; pair < 3; ++pair) {
      const float point = kToomPoints[pair];
      const float square = point * point;
      const Vector even = hn::MulAdd(hn::MulAdd(g[4], Splat(square), g[2]), Splat(square), g[0]);
      const Vector odd = hn::MulAdd(g[3], Splat(square), g[1]) * Splat(point);
      const Vector scale =
          Splat(1 / (2 * square * (square - OtherSquare(pair, 1)) * (square - OtherSquare(pair, 2))));
      Store((even + odd) * scale, planes[2 * pair + 1] + i);
      Store((even - odd) * scale, planes[2 * pair + 2] + i);
    }
    if (planes[7] != nullptr) Store(g[4], planes[7] + i);
  }
}

HWY_INLINE void ToomInputVector(const Vector (&d)[kToomPlanes], Range used, float* planes,
                                int64_t plane_step) {
  if (used.begin == 0) Store(hn::MulAdd(d[2] - d[4], Splat(kToomMiddle), d[6] - d[0]), planes);
  TENSORSAN_UNROLL
  for (int pair = 0; pair < 3; ++pair) {
    const Vector sum = Splat(OtherSquare(pair, 1) + OtherSquare(pair, 2));
    const Vector product = Splat(OtherSquare(pair, 1) * OtherSquare(pair, 2));
    const Vector even = hn::MulAdd(d[2], product, hn::NegMulAdd(d[4], sum, d[6]));
    const Vector odd = hn::MulAdd(d[1], product, hn::NegMulAdd(d[3], sum, d[5]));
    Store(hn::MulAdd(odd, Splat(kToomPoints[pair]), even), planes + (2 * pair + 1) * plane_step);
    Store(hn::NegMulAdd(odd, Splat(kToomPoints[pair]), even), planes + (2 * pair + 2) * plane_step);
  }
  if (used.end == kToomPlanes) {
    Store(hn::MulAdd(d[3] - d[5], Splat(kToomMiddle), d[7] - d[1]), planes + 7 * plane_step);
  }
}

// There are channels for one vector at least. The last vector steps back to end at the last of them.
inline void ToomInput(const float* strand, const ToomTiles& shared_tiles) {
  const ToomTiles tiles = shared_tiles;  // A store through `planes` cannot change a copy.
  for (int64_t tile = 0; tile < tiles.count; ++tile) {
    const int64_t first = tiles.first + tile * kToomOutputs;
    const bool interior = first >= 0 && first + kToomPlanes <= tiles.length;
    for (int64_t next = 0; next < tiles.channels; next += kLanes) {
      const int64_t channel = std::min(next, tiles.channels - kLanes);
      Vector d[kToomPlanes];
      if (HWY_LIKELY(interior)) {
        TENSORSAN_UNROLL
        for (int i = 0; i < kToomPlanes; ++i) d[i] = Load(strand + (first + i) * tiles.pixel_step + channel);
      } else {
        TENSORSAN_UNROLL
        for (int i = 0; i < kToomPlanes; ++i) {
          const bool inside = first + i >= 0 && first + i < tiles.length;
          d[i] = inside ? Load(strand + (first + i) * tiles.pixel_step + channel) : Zeros();
        }
      }
      ToomInputVector(d, tiles.used_planes, tiles.planes + tile * tiles.tile_step + channel,
                      tiles.plane_step);
    }
  }
}

HWY_INLINE Sums<kToomOutputs, 1> ToomOutputVector(const float* planes, int64_t plane_step, Range used) {
  Sums<kToomOutputs, 1> y;
  if (used.begin == 0) y.at[0][0] = Load(planes);
  if (used.end == kToomPlanes) y.at[3][0] = Load(planes + 7 * plane_step);
  TENSORSAN_UNROLL
  for (int pair = 0; pair < 3; ++pair) {
    const float point = kToomPoints[pair];
    const Vector plus = Load(planes + (2 * pair + 1) * plane_step);
    const Vector minus = Load(planes + (2 * pair + 2) * plane_step);
    const Vector even = plus + minus;
    const Vector odd = plus - minus;
    y.at[0][0] += even;
    y.at[1][0] = hn::MulAdd(odd, Splat(point), y.at[1][0]);
    y.at[2][0] = hn::MulAdd(even, Splat(point * point), y.at[2][0]);
    y.at[3][0] = hn::MulAdd(odd, Splat(point * point * point), y.at[3][0]);
  }
  return y;
}

// The planes hold whole vectors.
inline void ToomOutput(const ToomTiles& shared_tiles, const Finish& shared_finish, float* strand) {
  const ToomTiles tiles = shared_tiles;
  const Finish finish = shared_finish;
  for (int64_t tile = 0; tile < tiles.count; ++tile) {
    const int64_t first = tiles.first + tile * kToomOutputs;
    for (int64_t channel = 0; channel < tiles.channels; channel += kLanes) {
      auto y = ToomOutputVector(tiles.planes + tile * tiles.tile_step + channel, tiles.plane_step,
                                tiles.used_planes);
      const int64_t offset = first * tiles.pixel_step + channel;
      if (HWY_LIKELY(first + kToomOutputs <= tiles.length && channel + kLanes <= tiles.channels)) {
        y.FinishInto(finish, offset, channel, strand, tiles.pixel_step, kLanes);
        continue;
      }
      HWY_ALIGN float rows[kToomOutputs * kLanes];
      y.StoreTo(rows, kLanes, kLanes);
      const int64_t count = tiles.channels - channel;
      for (int64_t i = 0; i < kToomOutputs && first + i < tiles.length; ++i) {
        Sums<1, 1>(LoadUpTo(rows + i * kLanes, count))
            .FinishInto(finish, offset + i * tiles.pixel_step, channel, strand, 0, count);
      }
    }
  }
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
