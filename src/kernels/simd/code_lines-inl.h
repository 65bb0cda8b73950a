#pragma once

#include "kernels/simd/code-inl.h"

// The commonest depthwise convolution of codes. Its sums are exact in float32, whose fused multiply-add is
// one instruction on every target, and each input is converted once for the three windows of a line that read
// it.
HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

template <bool kSigned>
HWY_INLINE Vector CodesAsFloats(const void* from) {
  using Code = std::conditional_t<kSigned, int8_t, uint8_t>;
  constexpr hn::Rebind<Code, hn::ScalableTag<int32_t>> kStored;
  return hn::ConvertTo(kFloats, hn::PromoteTo(kIntegers, hn::LoadU(kStored, static_cast<const Code*>(from))));
}

// Three codes above each other, or the weights for them.
struct CodeColumn {
  Vector at[3];

  HWY_INLINE Vector AddProducts(const CodeColumn& weights, Vector sum) const {
    return hn::MulAdd(at[2], weights.at[2],
                      hn::MulAdd(at[1], weights.at[1], hn::MulAdd(at[0], weights.at[0], sum)));
  }
};

template <bool kSigned, int kStride>
void SlideLines(const DepthwiseLines& given) {
  const DepthwiseLines job = given;
  const int64_t channels = job.channels;
  const Vector padding = CodesAsFloats<kSigned>(job.padding);
  const Vector weight_zero = hn::ConvertTo(kFloats, hn::LoadU(kIntegers, &job.terms->zeros[job.column]));
  // An implicit constructor would not be compiled for this target, and NEON's vectors need one that is.
  const CodeColumn blank{{Zeros(), Zeros(), Zeros()}};
  CodeColumn weights[3] = {blank, blank, blank};
  Vector start = Zeros();  // Takes the data's zero point off.
  TENSORSAN_UNROLL
  for (int tap = 0; tap < 9; ++tap) {
    weights[tap % 3].at[tap / 3] = CodesAsFloats<true>(job.weights + tap * channels) - weight_zero;
    start = hn::NegMulAdd(weights[tap % 3].at[tap / 3], padding, start);
  }
  const Vector scale = Load(&job.terms->scales[job.column]);
  const Vector bias = Load(&job.terms->biases[job.column]);
  Encoder encoder(job.target);
  uint8_t* to = job.target.codes;
  for (int64_t line = 0; line < job.lines; ++line) {
    const uint8_t* rows[3];
    int64_t steps[3];
    TENSORSAN_UNROLL
    for (int down = 0; down < 3; ++down) {
      const int64_t y = job.top + line * job.line_stride + down;
      const bool is_inside = y >= 0 && y < job.height;
      rows[down] = is_inside ? job.image + y * job.width * channels : job.padding;
      steps[down] = is_inside ? channels : 0;
    }
    int64_t x = job.left;
    const auto next = [&]() TENSORSAN_STEP {
      const int64_t at = x++;
      if (HWY_UNLIKELY(static_cast<uint64_t>(at) >= static_cast<uint64_t>(job.width)))
        return CodeColumn{{padding, padding, padding}};
      return CodeColumn{{CodesAsFloats<kSigned>(rows[0] + at * steps[0]),
                         CodesAsFloats<kSigned>(rows[1] + at * steps[1]),
                         CodesAsFloats<kSigned>(rows[2] + at * steps[2])}};
    };
    Vector begun = next().AddProducts(weights[0], start);  // The windows that have had one column, and two.
    Vector nearly = Zeros();
    if constexpr (kStride == 1) {
      const CodeColumn second = next();
      nearly = second.AddProducts(weights[1], begun);
      begun = second.AddProducts(weights[0], start);
    }
    for (int64_t pixel = 0; pixel < job.pixels; ++pixel, to += channels) {
      if constexpr (kStride == 2) nearly = next().AddProducts(weights[1], begun);
      const CodeColumn column = next();
      encoder.Store(hn::MulAdd(column.AddProducts(weights[2], nearly), scale, bias), to);
      if constexpr (kStride == 1) nearly = column.AddProducts(weights[1], begun);
      begun = column.AddProducts(weights[0], start);
    }
  }
  encoder.Finish();
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
