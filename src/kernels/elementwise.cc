#include <algorithm>
#include <span>

#include "base/error.h"
#include "kernels/epilogue.h"
#include "kernels/program.h"

namespace tensorsan::kernels {
namespace {

// The most trailing axes over which each input is either dense or constant.
size_t ColumnAxes(const Extents& shape, const Epilogue& epilogue) {
  size_t axes = shape.size();
  for (const Extents& input : epilogue.input_shapes) {
    const Extents strides = BroadcastStrides(input, shape);
    while (!StridedIndex(std::span(shape).last(axes), std::span(strides).last(axes)).is_linear()) --axes;
  }
  return axes;
}

class Elementwise final : public Kernel {
 public:
  Elementwise(const Loops& loops, const Extents& shape, const Epilogue& epilogue)
      : program_(loops, epilogue, shape, {.column_axes = ColumnAxes(shape, epilogue)}) {}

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
