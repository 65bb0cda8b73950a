#include "compile/choose_narrow.h"

#include "ops/cast.h"

namespace tensorsan {

std::optional<kernels::NarrowType> NarrowTypeOf(ElementType element) {
  if (element == ElementType::kF16) return kernels::NarrowType::kFloat16;
  if (element == ElementType::kBF16) return kernels::NarrowType::kBFloat16;
  return std::nullopt;
}

std::optional<KernelChoice> ChooseNarrowCast(const Part& part, kernels::Isa isa) {
  if (part.node->As<Cast>() == nullptr) return std::nullopt;
  const ElementType from = part.operands[0].type.element;
  const ElementType to = part.results[0].element;
  const std::optional<kernels::NarrowType> narrow = NarrowTypeOf(from == ElementType::kF32 ? to : from);
  if (!narrow || (from != ElementType::kF32 && to != ElementType::kF32)) return std::nullopt;
  const auto make = to == ElementType::kF32 ? kernels::MakeWidening : kernels::MakeShortening;
  kernels::KernelPtr kernel = make(isa, *narrow, ElementCount(part.ResultShape()));
  if (kernel == nullptr) return std::nullopt;
  return KernelChoice{std::move(kernel), FirstOperands(1)};
}

}  // namespace tensorsan
