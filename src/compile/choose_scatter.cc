#include "compile/choose_scatter.h"

#include <algorithm>

#include "compile/windows.h"
#include "kernels/arg_max_pool.h"
#include "kernels/scatter.h"
#include "ops/indexing.h"
#include "ops/pooling.h"

namespace tensorsan {
namespace {

std::optional<KernelChoice> ChooseScatterAdd(const ScatterElements& op, const Part& part) {
  if (op.reduction != ScatterReduction::kAdd || part.operands[1].type.element != ElementType::kI64)
    return std::nullopt;
  Shape shape = part.ShapeOf(1);
  const int64_t axis = NormalizeAxis(op.axis, std::ssize(shape));
  const int64_t count = std::exchange(shape[axis], part.ShapeOf(0)[axis]);
  if (shape != part.ShapeOf(0)) return std::nullopt;
  const std::optional<Layout>& layout = part.operands[0].layout;
  const bool repeats = layout && layout->end() - layout->begin() == 1;
  const auto [outer, rows, inner] = SplitAround(shape, axis);
  KernelChoice choice{kernels::MakeScatterAdd({outer, rows, inner, count, repeats}), FirstOperands(3)};
  if (repeats) choice.inputs[0] = InPlace{0};
  return choice;
}

bool IsPlain(const SpatialAxis& axis) {
  return axis.dilation == 1 && axis.pad_before < axis.kernel &&
         (axis.output - 1) * axis.stride - axis.pad_before < axis.input;
}

std::optional<KernelChoice> ChooseArgMaxPool(const MaxPool& op, const Part& part) {
  if (part.results.size() != 2 || op.channels_last || op.storage_order) return std::nullopt;
  const Shape data = part.ShapeOf(0);
  const SpatialAxes axes = op.Resolve(data);
  // Each plane is an image of one channel.
  const std::optional<kernels::Window> window =
      KernelWindow({.channels_last = true}, data[0] * data[1], axes);
  if (!window || !std::ranges::all_of(axes, IsPlain)) return std::nullopt;
  KernelChoice choice{kernels::MakeArgMaxPool(*window), FirstOperands(1)};
  return choice.kernel != nullptr ? std::optional(std::move(choice)) : std::nullopt;
}

}  // namespace

std::optional<KernelChoice> ChooseScatter(const Part& part) {
  if (!part.node->IsOneOf<ScatterElements, MaxPool>() || part.results[0].element != ElementType::kF32)
    return std::nullopt;
  const auto is_empty = [](const Part::Operand& operand) { return IsEmpty(operand.type); };
  if (std::ranges::any_of(part.operands, is_empty)) return std::nullopt;
  if (const auto* op = part.node->As<ScatterElements>()) return ChooseScatterAdd(*op, part);
  return ChooseArgMaxPool(*part.node->As<MaxPool>(), part);
}

}  // namespace tensorsan
