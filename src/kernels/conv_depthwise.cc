#include <utility>

#include "kernels/conv_methods.h"
#include "kernels/sliding.h"

namespace tensorsan::kernels {
namespace {

class DepthwiseConv final : public Kernel {
 public:
  DepthwiseConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                const Epilogue& epilogue)
      : loops_(loops),
        channels_(shape.groups),
        kernel_width_(shape.window.width.kernel),
        window_(shape.window, channels_),
        weights_(std::move(weights)),
        packed_(weights_->DataFor(loops, TapCount(shape.window) * channels_)),
        program_(loops, epilogue, OutputShape(shape), {.first_input = 1, .with_finish = true}) {}

  std::string_view name() const override { return "conv-depthwise"; }

  void Run(const Call& call) const override {
    const Finish finish = program_.BindFinish(call);
    const auto compute = [&](WindowRun& run, const SlidingWindow::Place& place) {
      run.weights = packed_ + place.first_tap * channels_;
      run.weight_row_step = kernel_width_ * channels_;
      run.finish = finish.At(place.pixel * channels_, 0);
      loops_.depthwise(run);
    };
    window_.Run(call, compute, [&](Range pixels, std::byte* scratch) {
      program_.Apply(call, pixels, {0, channels_}, scratch);
    });
  }

 private:
  const Loops& loops_;
  int64_t channels_;
  int64_t kernel_width_;
  SlidingWindow window_;
  PackedWeightsPtr weights_;
  const float* packed_;
  Program program_;
};

}  // namespace

// From [channel][tap] to [tap][channel].
PackedWeightsPtr PackDepthwiseConv(const Loops& loops, const void* weights, const ConvShape& shape) {
  const int64_t taps = TapCount(shape.window);
  auto packed = NewWeights(loops, shape, PackedWeights::Form::kDepthwise, taps * shape.groups);
  loops.transpose(static_cast<const std::byte*>(weights), taps, shape.groups, taps,
                  reinterpret_cast<std::byte*>(packed->data()), shape.groups);
  return packed;
}

KernelPtr MakeDepthwiseConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                            const Epilogue& epilogue) {
  return std::make_unique<DepthwiseConv>(loops, shape, std::move(weights), epilogue);
}

}  // namespace tensorsan::kernels
