#include "kernels/pool.h"

#include "kernels/sliding.h"

namespace tensorsan::kernels {
namespace {

class Pool final : public Kernel {
 public:
  Pool(const Loops& loops, const PoolShape& shape, bool average)
      : loops_(loops), shape_(shape), window_(shape.window, shape.channels), average_(average) {}

  std::string_view name() const override { return average_ ? "average-pool" : "max-pool"; }

  void Run(const Call& call) const override {
    const auto compute = [&](WindowRun& run, const SlidingWindow::Place& place) {
      if (!average_) return loops_.max_pool(run);
      run.divisor = shape_.count_padding ? PaddedTaps(shape_.window.height, place.y, shape_.pad_bottom) *
                                               PaddedTaps(shape_.window.width, place.x, shape_.pad_right)
                                         : static_cast<float>(run.tap_rows * run.tap_columns);
      loops_.average_pool(run);
    };
    window_.Run(call, compute, [](Range, std::byte*) {});
  }

 private:
  static float PaddedTaps(const WindowAxis& axis, int64_t position, int64_t pad_after) {
    return static_cast<float>(TapsWithin(axis, position, {-axis.pad_before, axis.input + pad_after}).size());
  }

  const Loops& loops_;
  PoolShape shape_;
  SlidingWindow window_;
  bool average_;
};

// Reduces blocks of pixels that fit in L1, and then their results.
class GlobalPool final : public Kernel {
 public:
  GlobalPool(const Loops& loops, const AxisShape& shape, Reduction reduction)
      : loops_(loops),
        shape_(shape),
        reduction_(reduction),
        blocks_(CeilDivide(shape.extent, std::max<int64_t>(4096 / shape.inner, 32))) {}

  std::string_view name() const override { return "global-pool"; }
  size_t scratch_bytes() const override { return shape_.outer * blocks_ * shape_.inner * sizeof(float); }

  void Run(const Call& call) const override {
    const int64_t channels = shape_.inner;
    const Reduction fold = reduction_ == Reduction::kMean ? Reduction::kSum : reduction_;
    auto* const partial = reinterpret_cast<float*>(call.scratch);
    const auto cycles = static_cast<double>(CeilDivide(shape_.extent, blocks_) * channels) / 6;
    ForRanges(call.workers, shape_.outer * blocks_, cycles, [&](Range range, std::byte*) {
      for (int64_t i = range.begin; i < range.end; ++i) {
        const Range pixels = Share(shape_.extent, blocks_, i % blocks_);
        const float* x = FloatInput(call, 0) + (i / blocks_ * shape_.extent + pixels.begin) * channels;
        loops_.reduce_columns({x, pixels.size(), channels, channels}, fold, partial + i * channels);
      }
    });
    for (int64_t item = 0; item < shape_.outer; ++item) {
      float* const y = FloatOutput(call) + item * channels;
      loops_.reduce_columns({partial + item * blocks_ * channels, blocks_, channels, channels}, fold, y);
      for (int64_t c = 0; reduction_ == Reduction::kMean && c < channels; ++c)
        y[c] /= static_cast<float>(shape_.extent);
    }
  }

 private:
  const Loops& loops_;
  AxisShape shape_;
  Reduction reduction_;
  int64_t blocks_;
};

}  // namespace

KernelPtr MakeGlobalPool(Isa isa, const AxisShape& shape, Reduction reduction) {
  return std::make_unique<GlobalPool>(LoopsFor(isa), shape, reduction);
}

KernelPtr MakeMaxPool(Isa isa, const PoolShape& shape) {
  return std::make_unique<Pool>(LoopsFor(isa), shape, /*average=*/false);
}

KernelPtr MakeAveragePool(Isa isa, const PoolShape& shape) {
  return std::make_unique<Pool>(LoopsFor(isa), shape, /*average=*/true);
}

}  // namespace tensorsan::kernels
