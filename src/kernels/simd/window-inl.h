#pragma once

#include "kernels/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

enum class WindowOp { kWeightedSum, kMax, kAverage };

template <WindowOp kOp, int kPixels, int kVectors>
HWY_INLINE void AddTap(const float* input, int64_t pixel_step, const float* weights, int64_t channels,
                       Sums<kPixels, kVectors>& sums) {
  TENSORSAN_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const int64_t count = sums.LanesIn(v, channels);
    const Vector weight = kOp == WindowOp::kWeightedSum ? LoadUpTo(weights + v * kLanes, count) : Zeros();
    TENSORSAN_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      const Vector x = LoadUpTo(input + p * pixel_step + v * kLanes, count);
      Vector& sum = sums.at[p][v];
      if constexpr (kOp == WindowOp::kWeightedSum) sum = hn::MulAdd(x, weight, sum);
      if constexpr (kOp == WindowOp::kMax) sum = Maximum(sum, x);
      if constexpr (kOp == WindowOp::kAverage) sum += x;
    }
  }
}

template <WindowOp kOp, int kPixels, int kVectors>
HWY_INLINE void WindowTile(const WindowRun& run, int64_t pixel, int64_t channel, int64_t channels) {
  // A window that lies wholly on the padding must not give birth to an infinity.
  const float least = run.tap_rows > 0 ? -kInfinity : std::numeric_limits<float>::lowest();
  Sums<kPixels, kVectors> sums(Splat(kOp == WindowOp::kMax ? least : 0));
  for (int64_t r = 0; r < run.tap_rows; ++r) {
    const float* input = run.input + pixel * run.pixel_step + r * run.row_step + channel;
    const float* weights =
        kOp == WindowOp::kWeightedSum ? run.weights + r * run.weight_row_step + channel : input;
    for (int64_t c = 0; c < run.tap_columns; ++c) {
      AddTap<kOp>(input + c * run.column_step, run.pixel_step, weights + c * run.channels, channels, sums);
    }
  }
  if constexpr (kOp == WindowOp::kAverage) {
    TENSORSAN_UNROLL
    for (int i = 0; i < kPixels * kVectors; ++i) sums.at[i / kVectors][i % kVectors] /= Splat(run.divisor);
  }
  const int64_t offset = pixel * run.channels + channel;
  sums.FinishInto(run.finish, offset, channel, run.output, run.channels, channels);
}

template <WindowOp kOp, int kPixels, int kVectors>
HWY_INLINE void WindowPixels(const WindowRun& run, int64_t pixel) {
  constexpr int64_t kWidth = kVectors * kLanes;
  int64_t channel = 0;
  for (; channel + kWidth <= run.channels; channel += kWidth) {
    WindowTile<kOp, kPixels, kVectors>(run, pixel, channel, kWidth);
  }
  for (; channel < run.channels; channel += kLanes) {
    WindowTile<kOp, kPixels, 1>(run, pixel, channel, run.channels - channel);
  }
}

template <WindowOp kOp>
void SlideWindow(const WindowRun& shared_run) {
  const WindowRun run = shared_run;  // A store through `output` cannot change a copy.
  int64_t pixel = 0;
  for (; pixel + 4 <= run.pixels; pixel += 4) WindowPixels<kOp, 4, 2>(run, pixel);
  for (; pixel < run.pixels; ++pixel) WindowPixels<kOp, 1, 4>(run, pixel);
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
