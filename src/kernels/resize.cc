#include "kernels/resize.h"

#include <utility>

#include "kernels/layer_loops.h"

namespace tensorsan::kernels {
namespace {

// Blends the input's lines into one, and then that line's pixels.
class Resize final : public Kernel {
 public:
  Resize(const Loops& loops, ResizeShape shape) : loops_(loops), shape_(std::move(shape)) {}

  std::string_view name() const override { return "resize"; }

  void Run(const Call& call) const override {
    const int64_t input_line = shape_.width.input * shape_.inner;
    const int64_t output_line = shape_.width.output() * shape_.inner;
    const int64_t lines = shape_.height.output();
    const auto cycles = static_cast<double>((shape_.width.input + std::ssize(shape_.width.taps)) * 2 *
                                            CeilDivide(shape_.inner, loops_.lanes));
    ForRanges(call.workers, shape_.outer * lines, cycles, [&](Range range, std::byte* scratch) {
      for (int64_t line = range.begin; line < range.end; ++line) {
        const float* image = FloatInput(call, 0) + line / lines * shape_.height.input * input_line;
        loops_.layers->resample(shape_.width, {0, shape_.width.output()},
                                SourceLine(image, line % lines, reinterpret_cast<float*>(scratch)),
                                shape_.inner, FloatOutput(call) + line * output_line);
      }
    });
  }

 private:
  const float* SourceLine(const float* image, int64_t y, float* spare) const {
    const AxisFilter& height = shape_.height;
    const int64_t length = shape_.width.input * shape_.inner;
    const AxisFilter::Tap& first = height.taps[height.starts[y]];
    if (height.starts[y + 1] == height.starts[y] + 1 && first.weight == 1)
      return image + first.position * length;
    loops_.layers->resample(height, {y, y + 1}, image, length, spare);
    return spare;
  }

  const Loops& loops_;
  ResizeShape shape_;
};

}  // namespace

KernelPtr MakeResize(Isa isa, ResizeShape shape) {
  const bool blends_lines =
      std::ranges::any_of(shape.height.taps, [](const AxisFilter::Tap& tap) { return tap.weight != 1; }) ||
      std::ssize(shape.height.taps) != shape.height.output();
  if (blends_lines && shape.width.input * shape.inner * sizeof(float) > kWorkerScratchBytes) return nullptr;
  return std::make_unique<Resize>(LoopsFor(isa), std::move(shape));
}

}  // namespace tensorsan::kernels
