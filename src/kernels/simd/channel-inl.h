#pragma once

#include "kernels/layer_loops.h"
#include "kernels/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

// Gives each lane of a depthwise convolution the channel that it writes.
struct OwnChannel {
  HWY_INLINE explicit OwnChannel(const ChannelRun& /*run*/) {}
  HWY_INLINE static int64_t GroupInputs(const ChannelRun& /*run*/) { return 1; }
  HWY_INLINE static int64_t Start(const ChannelRun& /*run*/, int64_t channel) { return channel; }
  HWY_INLINE void Select(int64_t /*input*/) {}
  HWY_INLINE Vector operator()(Vector x) const { return x; }
};

// Gives each lane one of the inputs of its group. A vector holds whole groups.
class GroupChannel {
 public:
  HWY_INLINE explicit GroupChannel(const ChannelRun& run) : shift_(__builtin_ctzll(run.group_outputs)) {
    HWY_ALIGN int32_t starts[kLanes];
    for (int lane = 0; lane < kLanes; ++lane)
      starts[lane] = (lane >> shift_) * static_cast<int32_t>(run.group_inputs);
    starts_ = lanes_ = hn::Load(kIndices, starts);
  }

  HWY_INLINE static int64_t GroupInputs(const ChannelRun& run) { return run.group_inputs; }

  // Where to load the inputs of the outputs from `channel` on, so that the load ends inside the pixel.
  HWY_INLINE int64_t Start(const ChannelRun& run, int64_t channel) {
    const int64_t first = (channel >> shift_) * run.group_inputs;
    skipped_ = std::max<int64_t>(first + kLanes - run.input_channels, 0);
    return first - skipped_;
  }

  HWY_INLINE void Select(int64_t input) {
    lanes_ = starts_ + hn::Set(kIndices, static_cast<int32_t>(skipped_ + input));
  }
  HWY_INLINE Vector operator()(Vector x) const {
    return hn::TableLookupLanes(x, hn::IndicesFromVec(kFloats, lanes_));
  }

 private:
  static constexpr hn::ScalableTag<int32_t> kIndices{};
  hn::Vec<hn::ScalableTag<int32_t>> starts_;
  hn::Vec<hn::ScalableTag<int32_t>> lanes_;
  int shift_;
  int64_t skipped_ = 0;
};

// One row of the window. Its weights stay in registers, and each input is loaded once for all the pixels that
// read it. With kAtBorder, only the columns whose bits are set in `inside` exist.
template <int kTaps, int kStride, int kPixels, bool kAtBorder, typename Channel>
HWY_INLINE void AddWindowRow(const float* line, int64_t offset, int64_t column_step, uint32_t inside,
                             const float* weights, const Channel& channel, Sums<kPixels, 1>& sums) {
  Vector w[kTaps];
  TENSORSAN_UNROLL
  for (int t = 0; t < kTaps; ++t) w[t] = Load(weights + t * kLanes);
  TENSORSAN_UNROLL
  for (int column = 0; column < (kPixels - 1) * kStride + kTaps; ++column, offset += column_step) {
    // Else g++ computes all the offsets and tests beforehand, and spills them.
    asm volatile("" : "+r"(offset), "+r"(inside));
    if (kAtBorder && HWY_UNLIKELY((inside >> column & 1) == 0)) continue;
    Vector x = channel(Load(line + offset));
#if TENSORSAN_AVX
    asm("" : "+v"(x.raw));  // Else it loads the input again for each use.
#endif
    TENSORSAN_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      const int tap = column - p * kStride;
      if (tap >= 0 && tap < kTaps) sums.at[p][0] = hn::MulAdd(x, w[tap], sums.at[p][0]);
    }
  }
}

template <int kTaps, int kStride, int kPixels, typename Channel>
HWY_NOINLINE void ChannelTile(const ChannelRun& run, int64_t pixel, Channel channel) {
  constexpr int64_t kColumns = (kPixels - 1) * kStride + kTaps;
  const auto bits_below = [](int64_t column) {
    return (uint32_t{1} << std::clamp(column, int64_t{0}, int64_t{kColumns})) - 1;
  };
  const int64_t first = run.first_column + pixel * kStride;
  const uint32_t inside = bits_below(run.input_columns - first) & ~bits_below(-first);
  const int64_t column_step = run.column_step;
  for (int64_t vector = run.vectors.begin; vector < run.vectors.end; ++vector) {
    const int64_t output_channel = std::min(vector * kLanes, run.output_channels - kLanes);
    const float* const input = run.input + channel.Start(run, output_channel);
    const float* weights = run.weights + vector * run.weight_vector_step;
    Sums<kPixels, 1> sums;
    for (int64_t row = 0; row < run.tap_rows; ++row) {
      const float* const line = input + row * run.row_step;
      for (int64_t i = 0; i < Channel::GroupInputs(run); ++i, weights += kTaps * kLanes) {
        channel.Select(i);
        if (inside == bits_below(kColumns)) {
          AddWindowRow<kTaps, kStride, kPixels, false>(line, first * column_step, column_step, inside,
                                                       weights, channel, sums);
        } else {
          AddWindowRow<kTaps, kStride, kPixels, true>(line, first * column_step, column_step, inside, weights,
                                                      channel, sums);
        }
      }
    }
    sums.FinishInto(run.finish, pixel * run.output_step + output_channel, output_channel, run.output,
                    run.output_step, kLanes);
  }
}

// Widths are mostly multiples of 8 or of 7. The last tile steps back over pixels that are already done.
template <int kTaps, int kStride, typename Channel>
void SlideChannels(const ChannelRun& run) {
  // With 32 registers. A stride of two is bound by its loads, however long the tile is.
  constexpr bool kHasLongTiles = HWY_TARGET != HWY_AVX2 && kStride == 1;
  const Channel channel(run);
  const int64_t pixels = run.pixels;
  for (int64_t pixel = 0; pixel < pixels;) {
    const int64_t left = pixels - pixel;
    const bool in_sevens = left % 7 == 0 && left % 8 != 0;
    if constexpr (kHasLongTiles) {
      if (left >= (in_sevens ? 14 : 16)) {
        (in_sevens ? ChannelTile<kTaps, kStride, 14, Channel>
                   : ChannelTile<kTaps, kStride, 16, Channel>)(run, pixel, channel);
        pixel += in_sevens ? 14 : 16;
        continue;
      }
    }
    if (left >= 8 && !in_sevens) {
      ChannelTile<kTaps, kStride, 8>(run, pixel, channel);
      pixel += 8;
    } else if (left > 4 && pixels >= 7) {
      ChannelTile<kTaps, kStride, 7>(run, std::min(pixel, pixels - 7), channel);
      pixel += 7;
    } else if (pixels >= 4) {
      ChannelTile<kTaps, kStride, 4>(run, std::min(pixel, pixels - 4), channel);
      pixel += 4;
    } else {
      ChannelTile<kTaps, kStride, 1>(run, pixel++, channel);
    }
  }
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
