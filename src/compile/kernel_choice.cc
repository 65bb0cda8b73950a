#include "compile/kernel_choice.h"

#include <algorithm>

#include "compile/choose_forest.h"
#include "compile/choose_narrow.h"
#include "compile/choose_nbits.h"
#include "compile/choose_scatter.h"
#include "ops/movement.h"
#include "ops/normalization.h"

namespace tensorsan {
namespace {

bool IsAllFloat32(const Part& part) {
  return part.Has(0) && part.operands[0].type.element == ElementType::kF32 && part.results.size() == 1 &&
         part.results[0].element == ElementType::kF32;
}

// For the families that look at no large constant. A kernel with a constant of its own may have taken it from
// one.
std::optional<KernelChoice> Shared(std::optional<KernelChoice> choice) {
  const auto is_own = [](const KernelChoice::Input& input) { return std::holds_alternative<Tensor>(input); };
  if (choice && std::ranges::none_of(choice->inputs, is_own)) choice->for_twin = SameKernel;
  return choice;
}

}  // namespace

std::vector<KernelChoice::Input> FirstOperands(size_t count) {
  std::vector<KernelChoice::Input> inputs;
  for (size_t i = 0; i < count; ++i) inputs.emplace_back(i);
  return inputs;
}

std::optional<KernelChoice> ChooseKernel(const Node& node, std::span<const Part> parts, Target& target,
                                         kernels::Workers& workers) {
  const Part& first = parts.front();
  if (std::ranges::all_of(parts.back().results, IsEmpty)) return std::nullopt;
  // Joining an empty cache to new rows is common, and a copy can skip it.
  if (parts.size() == 1 && first.node->op().info().flow == Flow::kMove)
    return Shared(ChooseMovement(first, target.isa()));
  if (auto integer = ChooseInteger(parts, target, workers)) return integer;
  if (IsConvChain(parts)) return ChooseConvChain(parts, target, workers);
  if (auto layer = ChooseRecurrent(first, target, workers)) return layer;
  const auto is_softmax = [](const Part& part) { return part.node->As<Softmax>() != nullptr; };
  if (parts.size() > 1 && std::ranges::any_of(parts, is_softmax))
    return Shared(ChooseAttention(parts, target.isa()));
  if (auto discrete = parts.size() == 1 ? ChooseDiscrete(first) : std::nullopt)
    return Shared(std::move(discrete));
  if (auto cast = parts.size() == 1 ? ChooseNarrowCast(first, target.isa()) : std::nullopt)
    return Shared(std::move(cast));
  if (auto scatter = parts.size() == 1 ? ChooseScatter(first) : std::nullopt)
    return Shared(std::move(scatter));
  // Weights that are joined for one product may be narrow.
  for (const Part& part : parts.subspan(parts.size() > 1 && first.node->As<Concat>() != nullptr ? 1 : 0)) {
    if (!IsAllFloat32(part) || IsEmpty(part.operands[0].type)) return std::nullopt;
  }
  if (first.node->op().info().flow == Flow::kElementwise)
    return Shared(ChooseElementwise(parts, target.isa()));
  if (auto product = ChooseMatMul(node, parts, target, workers)) return product;
  if (auto product = ChooseNBits(node, parts, target, workers)) return product;
  if (auto conv = ChooseConv(parts, target, workers)) return conv;
  if (parts.size() > 1) return std::nullopt;
  if (auto forest = ChooseForest(first)) return forest;
  if (auto rotary = ChooseRotary(first, target.isa())) return Shared(std::move(rotary));
  if (auto reduction = ChooseReduction(first, target.isa())) return Shared(std::move(reduction));
  if (auto movement = ChooseMovement(first, target.isa())) return movement;
  return ChooseResize(first, target.isa());
}

}  // namespace tensorsan
