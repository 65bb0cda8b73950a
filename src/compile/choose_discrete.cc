#include <algorithm>

#include "compile/kernel_choice.h"
#include "kernels/discrete.h"
#include "ops/cast.h"
#include "ops/logic.h"

namespace tensorsan {
namespace {

using kernels::DiscreteOp;
using kernels::Scalar;

constexpr std::pair<const OpInfo*, DiscreteOp> kOps[] = {
    {&Equal::kInfo, DiscreteOp::kEqual},
    {&Less::kInfo, DiscreteOp::kLess},
    {&Greater::kInfo, DiscreteOp::kLess},
    {&LessOrEqual::kInfo, DiscreteOp::kLessOrEqual},
    {&GreaterOrEqual::kInfo, DiscreteOp::kLessOrEqual},
    {&And::kInfo, DiscreteOp::kAnd},
    {&Or::kInfo, DiscreteOp::kOr},
    {&Not::kInfo, DiscreteOp::kNot},
    {&IsNaN::kInfo, DiscreteOp::kIsNan},
    {&Where::kInfo, DiscreteOp::kWhere},
};

constexpr std::pair<ElementType, DiscreteOp> kCasts[] = {
    {ElementType::kF32, DiscreteOp::kToFloat},
    {ElementType::kI64, DiscreteOp::kToInt64},
    {ElementType::kBool, DiscreteOp::kToBool},
};

constexpr std::pair<ElementType, Scalar> kScalars[] = {
    {ElementType::kBool, Scalar::kBool}, {ElementType::kU8, Scalar::kU8},   {ElementType::kI32, Scalar::kI32},
    {ElementType::kI64, Scalar::kI64},   {ElementType::kF32, Scalar::kF32},
};

template <typename Key, typename Result, size_t kCount>
std::optional<Result> LookUp(const std::pair<Key, Result> (&table)[kCount], Key key) {
  const auto* entry = std::ranges::find(table, key, &std::pair<Key, Result>::first);
  return entry != std::end(table) ? std::optional(entry->second) : std::nullopt;
}

}  // namespace

std::optional<KernelChoice> ChooseDiscrete(const Part& part) {
  const Node& node = *part.node;
  const std::optional<DiscreteOp> op =
      node.As<Cast>() != nullptr ? LookUp(kCasts, part.results[0].element) : LookUp(kOps, &node.op().info());
  if (!op) return std::nullopt;
  const size_t count = part.operands.size();
  const ElementType element = part.operands.back().type.element;
  const std::optional<Scalar> type = LookUp(kScalars, element);
  if (!type || (count > 1 && part.operands[count - 2].type.element != element)) return std::nullopt;

  KernelChoice choice{.inputs = FirstOperands(count)};
  std::vector<kernels::Extents> shapes;
  for (size_t i = 0; i < count; ++i) shapes.push_back(part.ShapeOf(i));
  if (node.IsOneOf<Greater, GreaterOrEqual>()) {
    std::ranges::reverse(choice.inputs);
    std::ranges::reverse(shapes);
  }
  choice.kernel = MakeDiscrete(*op, *type, part.ResultShape(), shapes);
  if (choice.kernel == nullptr) return std::nullopt;
  return choice;
}

}  // namespace tensorsan
