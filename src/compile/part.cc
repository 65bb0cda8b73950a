#include "compile/part.h"

#include <algorithm>

#include "ops/control_flow.h"
#include "ops/evaluator.h"

namespace tensorsan {
namespace {

constexpr int64_t kLeastRowInPlace = 8;

void InferNestedPart(Part& part) {
  std::vector<Part::Operand> operands;
  for (const Part::Operand& operand : part.operands)
    operands.push_back({operand.type, false, operands.size()});
  part.inner = PartsOf(*part.node, std::move(operands));
  part.results = part.inner.back().results;
  for (const Part& inner : part.inner) part.flops += inner.flops;
}

void InferPart(Part& part) {
  if (part.node->As<Fused>() != nullptr) return InferNestedPart(part);
  try {
    const std::vector<TensorType> operands = part.OperandTypes();
    part.results = InferStatic(part.node->op(), operands, part.node->results().size());
    part.flops = part.node->op().Flops(operands, part.results[0]);
  } catch (const Error& error) {
    throw error.Within(Describe(*part.node));
  }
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

std::vector<Part> PartsOf(const Node& node, std::vector<Part::Operand> operands) {
  std::vector<Part> parts;
  if (node.As<Fused>() == nullptr) {
    InferPart(parts.emplace_back(Part{&node, std::move(operands)}));
    return parts;
  }
  const Graph& region = node.region(0);
  std::vector<Part::Operand> by_id(region.value_id_limit());
  for (size_t i = 0; i < operands.size(); ++i) by_id[region.arguments()[i]->id()] = std::move(operands[i]);
  for (const Node* inner : region.nodes()) {
    Part& part = parts.emplace_back(Part{inner});
    part.operands.reserve(inner->operands().size());
    for (const Value* operand : inner->operands()) {
      part.operands.push_back(operand != nullptr ? by_id[operand->id()] : Part::Operand());
    }
    InferPart(part);
    by_id[inner->result()->id()] = {part.results[0], true, parts.size() - 1};
  }
  Require(!parts.empty() && region.outputs()[0] == parts.back().node->result(),
          "a Fused region must return its last node's result");
  return parts;
}

}  // namespace tensorsan
