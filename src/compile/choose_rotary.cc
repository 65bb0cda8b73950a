#include "compile/kernel_choice.h"
#include "kernels/rotary.h"
#include "ops/rotary.h"

namespace tensorsan {

std::optional<KernelChoice> ChooseRotary(const Part& part, kernels::Isa isa) {
  const auto* op = part.node->As<Rotary>();
  if (op == nullptr) return std::nullopt;
  const Shape result = part.ResultShape();
  kernels::RotaryShape shape = {.rows = {result.begin(), result.end() - 1},
                                .width = result.back(),
                                .interleaved = op->interleaved,
                                .shared_tables = part.ShapeOf(1).back() != result.back()};
  KernelChoice choice;
  for (size_t i = 0; i < shape.row_strides.size(); ++i) {
    if (part.operands[i].type.element != ElementType::kF32) return std::nullopt;
    const std::optional<std::vector<int64_t>> own = part.operands[i].StridesWithDenseRows();
    choice.inputs.push_back(own ? KernelChoice::Input(InPlace{i}) : i);
    const Shape sizes = part.ShapeOf(i);
    const std::vector<int64_t> strides = own.value_or(Strides(sizes));
    shape.row_strides[i].resize(result.size() - sizes.size());
    for (size_t axis = 0; axis + 1 < sizes.size(); ++axis)
      shape.row_strides[i].push_back(sizes[axis] == 1 ? 0 : strides[axis]);
  }
  choice.kernel = MakeRotary(isa, shape);
  return choice;
}

}  // namespace tensorsan
