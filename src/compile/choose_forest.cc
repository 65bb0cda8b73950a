#include "compile/choose_forest.h"

#include "kernels/tasks.h"
#include "ops/classical.h"

namespace tensorsan {
namespace {

constexpr double kCyclesPerTree = 50;
constexpr size_t kScratchDoubles = kernels::kWorkerScratchBytes / sizeof(double);
static_assert(Forest::kScratchPerTarget * Forest::kMostTargets <= kScratchDoubles);

// Shares the rows among the workers. The walk has no use for SIMD, so it is the operator's own.
class ForestKernel final : public kernels::Kernel {
 public:
  ForestKernel(std::shared_ptr<const Forest> forest, const Shape& features)
      : forest_(std::move(forest)), rows_(features[0]), width_(features[1]) {}

  std::string_view name() const override { return "forest"; }

  void Run(const kernels::Call& call) const override {
    const double cycles = kCyclesPerTree * static_cast<double>(forest_->trees());
    kernels::ForRanges(call.workers, rows_, cycles, [&](kernels::Range range, std::byte* scratch) {
      forest_->Score(kernels::FloatInput(call, 0) + range.begin * width_, range.size(), width_,
                     kernels::FloatOutput(call) + range.begin * forest_->targets(),
                     {reinterpret_cast<double*>(scratch), kScratchDoubles});
    });
  }

 private:
  std::shared_ptr<const Forest> forest_;
  int64_t rows_;
  int64_t width_;
};

}  // namespace

std::optional<KernelChoice> ChooseForest(const Part& part) {
  const ForestOp* op = part.node->As<TreeEnsembleRegressor>();
  if (op == nullptr) op = part.node->As<TreeEnsemble>();
  if (op == nullptr) return std::nullopt;
  return KernelChoice{.kernel = std::make_shared<ForestKernel>(op->forest, part.ShapeOf(0)),
                      .inputs = FirstOperands(1)};
}

}  // namespace tensorsan
