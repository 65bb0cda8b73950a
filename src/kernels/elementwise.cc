#include <algorithm>

#include "base/error.h"
#include "kernels/epilogue.h"
#include "kernels/program.h"

namespace tensorsan::kernels {
namespace {

class Elementwise final : public Kernel {
 public:
  Elementwise(const Loops& loops, const Extents& shape, const Epilogue& epilogue)
      : program_(loops, epilogue, shape, {.column_axes = ColumnAxes(shape, InputStrides(epilogue, shape))}) {}

  std::string_view name() const override { return "elementwise"; }

  void Run(const Call& call) const override {
    const int64_t columns = program_.columns();
    const int64_t width = std::min(columns, Program::kTileElements);
    if (width == 0) return;
    const int64_t pieces = CeilDivide(columns, width);
    const double cycles = static_cast<double>(width) * program_.cycles_per_element();
    ForRanges(call.workers, program_.rows() * pieces, cycles, [&](Range range, std::byte* scratch) {
      if (pieces == 1) return program_.Apply(call, range, {0, columns}, scratch);
      ForEachLine(range, pieces, [&](int64_t row, Range part) {
        program_.Apply(call, {row, row + 1}, {part.begin * width, std::min(part.end * width, columns)},
                       scratch);
      });
    });
  }

 private:
  Program program_;
};

}  // namespace

KernelPtr MakeElementwise(Isa isa, const Extents& shape, const Epilogue& epilogue) {
  Expect(!epilogue.instructions.empty(), "an element-wise kernel has no instruction");
  return std::make_unique<Elementwise>(LoopsFor(isa), shape, epilogue);
}

}  // namespace tensorsan::kernels
