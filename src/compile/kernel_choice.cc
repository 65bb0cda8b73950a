#include "compile/kernel_choice.h"

#include <algorithm>

#include "ops/normalization.h"

namespace tensorsan {
namespace {

constexpr int64_t kLeastRowInPlace = 8;

bool IsAllFloat32(const Part& part) {
  return part.Has(0) && part.operands[0].type.element == ElementType::kF32 && part.results.size() == 1 &&
         part.results[0].element == ElementType::kF32;
}

}  // namespace

bool IsEmpty(const TensorType& type) {
  return type && std::ranges::any_of(type.dims(), [](const Dim& dim) { return dim == 0; });
}

std::optional<std::vector<int64_t>> Part::Operand::StridesWithDenseRows() const {
  if (!layout) return std::nullopt;
  const Shape shape = *type.StaticShape();
  std::optional<std::vector<int64_t>> strides = layout->StridesFor(shape);
  return strides && strides->back() == 1 && shape.back() >= kLeastRowInPlace ? strides : std::nullopt;
}

std::vector<TensorType> Part::OperandTypes() const {
  std::vector<TensorType> types;
  types.reserve(operands.size());
  for (const Operand& operand : operands) types.push_back(operand.type);
  return types;
}

Tensor Part::StoredWeight(size_t operand) const {
  if (!Has(operand)) return {};
  const Tensor& stored = node->operand(operand)->type.constant;
  const Tensor& known = operands[operand].type.constant;
  return stored && known && stored.stored_data() == known.stored_data() ? stored : Tensor();
}

std::vector<KernelChoice::Input> FirstOperands(size_t count) {
  std::vector<KernelChoice::Input> inputs;
  for (size_t i = 0; i < count; ++i) inputs.emplace_back(i);
  return inputs;
}

std::optional<KernelChoice> ChooseKernel(std::span<const Part> parts, Target& target,
                                         kernels::Workers& workers) {
  const Part& first = parts.front();
  if (std::ranges::all_of(parts.back().results, IsEmpty)) return std::nullopt;
  // Joining an empty cache to new rows is common, and a copy can skip it.
  if (parts.size() == 1 && first.node->op().info().flow == Flow::kMove)
    return ChooseMovement(first, target.isa());
  if (IsConvChain(parts)) return ChooseConvChain(parts, target, workers);
  if (auto layer = ChooseRecurrent(first, target, workers)) return layer;
  const auto is_softmax = [](const Part& part) { return part.node->As<Softmax>() != nullptr; };
  if (parts.size() > 1 && std::ranges::any_of(parts, is_softmax)) return ChooseAttention(parts, target.isa());
  if (auto discrete = parts.size() == 1 ? ChooseDiscrete(first) : std::nullopt) return discrete;
  for (const Part& part : parts) {
    if (!IsAllFloat32(part) || IsEmpty(part.operands[0].type)) return std::nullopt;
  }
  if (first.node->op().info().flow == Flow::kElementwise) return ChooseElementwise(parts, target.isa());
  if (auto product = ChooseMatMul(parts, target, workers)) return product;
  if (auto conv = ChooseConv(parts, target, workers)) return conv;
  if (parts.size() > 1) return std::nullopt;
  if (auto rotary = ChooseRotary(first, target.isa())) return rotary;
  if (auto reduction = ChooseReduction(first, target.isa())) return reduction;
  if (auto movement = ChooseMovement(first, target.isa())) return movement;
  return ChooseResize(first, target.isa());
}

}  // namespace tensorsan
