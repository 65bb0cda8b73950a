#pragma once

#include "kernels/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

// The three one-dimensional transforms of F(kSize, 3), by Toom-Cook interpolation.
template <int kSize>
struct Transforms;

// At the points 0, 1, -1 and infinity.
template <>
struct Transforms<2> {
  static HWY_INLINE void Weights(const Vector (&g)[3], Vector (&u)[4]) {
    u[0] = g[0];
    u[1] = (g[0] + g[2] + g[1]) * Splat(0.5f);
    u[2] = (g[0] + g[2] - g[1]) * Splat(0.5f);
    u[3] = g[2];
  }

  static HWY_INLINE void Input(const Vector (&d)[4], Vector (&v)[4]) {
    v[0] = d[0] - d[2];
    v[1] = d[2] + d[1];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
  }

  static HWY_INLINE void Output(const Vector (&m)[4], Vector (&y)[2]) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] + m[3];
  }
};

// At the points 0, a, -a, b, -b and infinity. Points that are near reciprocals round less than 1 and 2 do.
template <>
struct Transforms<4> {
  static constexpr float kA = 0.625f;
  static constexpr float kB = 1.5f;
  static constexpr float kA2 = kA * kA;
  static constexpr float kB2 = kB * kB;

  static HWY_INLINE void WeightPair(const Vector (&g)[3], float point, float other_squared, Vector* u) {
    const Vector even = hn::MulAdd(g[2], Splat(point * point), g[0]);
    const Vector scale = Splat(1 / (2 * point * point * (point * point - other_squared)));
    u[0] = hn::MulAdd(g[1], Splat(point), even) * scale;
    u[1] = hn::NegMulAdd(g[1], Splat(point), even) * scale;
  }

  static HWY_INLINE void Weights(const Vector (&g)[3], Vector (&u)[6]) {
    u[0] = g[0] * Splat(1 / (kA2 * kB2));
    WeightPair(g, kA, kB2, &u[1]);
    WeightPair(g, kB, kA2, &u[3]);
    u[5] = g[2];
  }

  static HWY_INLINE void InputPair(const Vector (&d)[6], float point, float other_squared, Vector* v) {
    const Vector even = hn::NegMulAdd(d[2], Splat(other_squared), d[4]);
    const Vector odd = hn::NegMulAdd(d[1], Splat(other_squared), d[3]);
    v[0] = hn::MulAdd(odd, Splat(point), even);
    v[1] = hn::NegMulAdd(odd, Splat(point), even);
  }

  static HWY_INLINE void Input(const Vector (&d)[6], Vector (&v)[6]) {
    v[0] = hn::MulAdd(d[0], Splat(kA2 * kB2), hn::NegMulAdd(d[2], Splat(kA2 + kB2), d[4]));
    InputPair(d, kA, kB2, &v[1]);
    InputPair(d, kB, kA2, &v[3]);
    v[5] = hn::MulAdd(d[1], Splat(kA2 * kB2), hn::NegMulAdd(d[3], Splat(kA2 + kB2), d[5]));
  }

  static HWY_INLINE void Output(const Vector (&m)[6], Vector (&y)[4]) {
    const Vector even_a = m[1] + m[2];
    const Vector odd_a = m[1] - m[2];
    const Vector even_b = m[3] + m[4];
    const Vector odd_b = m[3] - m[4];
    y[0] = m[0] + even_a + even_b;
    y[1] = hn::MulAdd(odd_a, Splat(kA), odd_b * Splat(kB));
    y[2] = hn::MulAdd(even_a, Splat(kA2), even_b * Splat(kB2));
    y[3] = hn::MulAdd(odd_a, Splat(kA2 * kA), hn::MulAdd(odd_b, Splat(kB2 * kB), m[5]));
  }
};

// Applies a transform down the columns of the square that `read(index)` gives, then along the rows, and hands
// each row to `write(row, values)`.
template <int kFrom, int kTo, void (&kTransform)(const Vector (&)[kFrom], Vector (&)[kTo]), typename Read,
          typename Write>
HWY_INLINE void TransformSquare(const Read& read, const Write& write) {
  Vector half[kTo][kFrom];
  TENSORSAN_UNROLL
  for (int c = 0; c < kFrom; ++c) {
    Vector from[kFrom];
    Vector to[kTo];
    TENSORSAN_UNROLL
    for (int r = 0; r < kFrom; ++r) from[r] = read(r * kFrom + c);
    kTransform(from, to);
    TENSORSAN_UNROLL
    for (int r = 0; r < kTo; ++r) half[r][c] = to[r];
  }
  TENSORSAN_UNROLL
  for (int r = 0; r < kTo; ++r) {
    Vector to[kTo];
    kTransform(half[r], to);
    write(r, to);
  }
}

// A square of vectors, each in a plane of its own.
struct PlaneReader {
  const float* data;
  int64_t stride;
  HWY_INLINE Vector operator()(int index) const { return Load(data + index * stride); }
};

struct PlaneWriter {
  float* data;
  int64_t stride;

  template <size_t kSide>
  HWY_INLINE void operator()(int row, const Vector (&values)[kSide]) const {
    TENSORSAN_UNROLL
    for (size_t c = 0; c < kSide; ++c) Store(values[c], data + (row * kSide + c) * stride);
  }
};

struct PixelReader {
  const float* const* pixels;
  int64_t channel;
  int64_t count;
  HWY_INLINE Vector operator()(int index) const { return LoadUpTo(pixels[index] + channel, count); }
};

struct PixelWriter {
  const WinogradPatch& patch;
  int64_t channel;
  int64_t count;

  template <size_t kSide>
  HWY_INLINE void operator()(int row, const Vector (&values)[kSide]) const {
    TENSORSAN_UNROLL
    for (int c = 0; c < static_cast<int>(kSide); ++c) {
      if (row >= patch.rows || c >= patch.columns) break;
      const int64_t offset = row * patch.row_stride + c * patch.pixel_stride + channel;
      Sums<1, 1> sum(values[c]);
      sum.FinishInto(patch.finish, offset, channel, patch.output, 0, count);
    }
  }
};

template <int kSize>
void TransformWeights(const float* taps, int64_t inputs, int64_t width, float* planes, int64_t plane_stride) {
  for (int64_t input = 0; input < inputs; ++input, taps += 9 * width, planes += width) {
    for (int64_t i = 0; i < width; i += kLanes) {
      TransformSquare<3, kSize + 2, Transforms<kSize>::Weights>(PlaneReader{taps + i, width},
                                                                PlaneWriter{planes + i, plane_stride});
    }
  }
}

template <int kSize>
void TransformInput(const float* const* pixels, int64_t channels, float* planes, int64_t plane_stride) {
  constexpr int kSide = kSize + 2;
  int64_t i = 0;
  for (; i + kLanes <= channels; i += kLanes) {
    TransformSquare<kSide, kSide, Transforms<kSize>::Input>(PixelReader{pixels, i, kLanes},
                                                            PlaneWriter{planes + i, plane_stride});
  }
  if (kLanes == 1 || i == channels) return;
  TransformSquare<kSide, kSide, Transforms<kSize>::Input>(PixelReader{pixels, i, channels - i},
                                                          PlaneWriter{planes + i, plane_stride});
}

template <int kSize>
void TransformOutput(const float* planes, int64_t plane_stride, const WinogradPatch& shared_patch) {
  const WinogradPatch patch = shared_patch;  // A store through `output` cannot change a copy.
  for (int64_t i = 0; i < patch.channels; i += kLanes) {
    TransformSquare<kSize + 2, kSize, Transforms<kSize>::Output>(PlaneReader{planes + i, plane_stride},
                                                                 PixelWriter{patch, i, patch.channels - i});
  }
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
