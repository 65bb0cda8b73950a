#pragma once

#include "kernels/simd/cell-inl.h"
#include "kernels/simd/channel-inl.h"
#include "kernels/simd/resample-inl.h"
#include "kernels/simd/strip-inl.h"
#include "kernels/simd/toom-inl.h"

namespace tensorsan::kernels::HWY_NAMESPACE {

template <int kStride>
inline constexpr std::array<ChannelLoop, 3> kDepthwiseLoops = {SlideChannels<3, kStride, OwnChannel>,
                                                               SlideChannels<5, kStride, OwnChannel>,
                                                               SlideChannels<7, kStride, OwnChannel>};

// These fill a table of their own, in a source file of their own, so that the two compile side by side.
consteval LayerLoops MakeLayerLoops() {
  LayerLoops loops = {
      .panel_strip = PanelStrip,
      .dot_strip = DotStrip,
      .toom_weights = ToomWeights,
      .toom_input = ToomInput,
      .toom_output = ToomOutput,
      .lstm = StepLstm,
      .gru = StepGru,
      .gru_gates = StepGruGates,
      .gru_candidate = StepGruCandidate,
      .rnn = StepRnn,
      .resample = Resample,
  };
#if HWY_TARGET != HWY_SCALAR
  loops.depthwise = {kDepthwiseLoops<1>, kDepthwiseLoops<2>};
  loops.small_groups = {SlideChannels<3, 1, GroupChannel>, SlideChannels<3, 2, GroupChannel>};
#endif
  return loops;
}

extern const LayerLoops kLayerLoops;

}  // namespace tensorsan::kernels::HWY_NAMESPACE
