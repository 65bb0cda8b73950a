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

}  // namespace

KernelPtr MakeMaxPool(Isa isa, const PoolShape& shape) {
  return std::make_unique<Pool>(LoopsFor(isa), shape, /*average=*/false);
}

KernelPtr MakeAveragePool(Isa isa, const PoolShape& shape) {
  return std::make_unique<Pool>(LoopsFor(isa), shape, /*average=*/true);
}

}  // namespace tensorsan::kernels
