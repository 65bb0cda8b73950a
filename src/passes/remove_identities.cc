#include <algorithm>

#include "ir/inference.h"
#include "ir/rewriter.h"
#include "ops/cast.h"
#include "ops/elementwise.h"
#include "ops/guard.h"
#include "ops/movement.h"
#include "ops/rounding.h"
#include "ops/rules.h"
#include "ops/views.h"
#include "passes/match.h"
#include "passes/passes.h"

// Each rule returns what replaces the node's result, or null. None moves a NaN; adding zero to -0 no longer
// gives +0.
namespace tensorsan {
namespace {

constexpr int64_t kTensorFlowsOpenEnd = 1'000'000'000;

// Whether every value of `from` survives a cast to `to`.
bool IsLossless(ElementType from, ElementType to) {
  if (IsTiny(from) || IsTiny(to)) return false;
  if (from == ElementType::kBool) return IsFloat(to) || IsInteger(to);
  if (ByteWidth(to) <= ByteWidth(from)) return false;
  return IsFloat(from)           ? IsFloat(to)
         : IsSignedInteger(from) ? IsSignedInteger(to)
                                 : IsInteger(from) && IsInteger(to);
}

// Slices and pads that keep the shape may still move elements.
bool KeepsEveryElement(const Node& slice) {
  const TensorType& data = slice.operand(0)->type;
  const std::optional<Dims>& ends = slice.operand(2)->type.contents;
  if (!ends || !IsFilledWith(slice.operand(1), 0)) return false;
  if (slice.operand(4) != nullptr && !IsFilledWith(slice.operand(4), 1)) return false;
  if (slice.operand(3) != nullptr && !slice.operand(3)->type.constant) return false;
  const std::vector<int64_t> axes =
      slice.operand(3) != nullptr ? slice.operand(3)->type.constant.Integers() : AllAxes(std::ssize(*ends));
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& end = (*ends)[i];
    const bool is_open = end.is_constant() && !data.dim(axes[i]).is_constant() &&
                         (end.constant() >= INT32_MAX || end == kTensorFlowsOpenEnd);
    if (!is_open && slice.result()->type.dim(axes[i]) != data.dim(axes[i])) return false;
  }
  return true;
}

bool ReturnsItsOperand(const Node& node) {
  if (node.As<Identity>() != nullptr) return true;
  const TensorType& operand = node.operand(0)->type;
  const TensorType& result = node.result()->type;
  if (!operand || !result) return false;
  if (node.IsOneOf<Cast, CastLike>()) return operand.element == result.element;
  if (const auto* rounding = node.As<RoundTo>()) {
    return operand.element == result.element &&
           (rounding->to == ElementType::kF32 || !RoundTo::Applies(operand.element));
  }
  if (node.As<Dropout>() != nullptr) return node.operand(2) == nullptr || IsFilledWith(node.operand(2), 0);
  if (!operand.shape || !result.shape) return false;
  if (node.As<Guard>() != nullptr) return IsFilledWith(node.operand(1), 0) && operand.shape == result.shape;
  if (node.As<Slice>() != nullptr) return KeepsEveryElement(node);
  if (node.As<Pad>() != nullptr) return IsFilledWith(node.operand(1), 0);
  if (const auto* transpose = node.As<Transpose>())
    return std::ranges::is_sorted(transpose->Resolve(operand.rank()));
  if (node.IsOneOf<Concat, Sum, Mean, Maximum, Minimum>()) return node.operands().size() == 1;
  if (node.As<Relu>() != nullptr) return node.operand(0)->ProducerIf<Relu>() != nullptr;
  const bool reshapes = node.op().info().flow == Flow::kView || node.IsOneOf<Expand, Tile, Split>();
  return reshapes && operand.shape == result.shape && node.results().size() == 1;
}

// x + 0, x * 1 and their like.
Value* BesideNeutralConstant(const Node& node) {
  const bool commutes = node.IsOneOf<Add, Mul, And, Or>();
  if (!commutes && !node.IsOneOf<Sub, Div, Pow>()) return nullptr;
  const double neutral = node.IsOneOf<Add, Sub, Or>() ? 0 : 1;
  for (const auto& [x, other] : BothOrders(node)) {
    if (!commutes && other != node.operand(1)) continue;
    if (IsFilledWith(other, neutral) && BroadcastsInto(other, x->type.dims())) return x;
  }
  return nullptr;
}

Value* ChosenByConstant(const Node& where) {
  for (const int condition : {0, 1}) {
    Value* chosen = where.operand(2 - condition);
    const auto fits = [&](const Value* operand) { return BroadcastsInto(operand, chosen->type.dims()); };
    if (IsFilledWith(where.operand(0), condition) && std::ranges::all_of(where.operands(), fits))
      return chosen;
  }
  return nullptr;
}

Value* SkipLosslessCast(Patch& patch, const Node& node) {
  const ElementType to = node.result()->type.element;
  if (IsTiny(to)) return nullptr;  // Its rounding has options.
  const Node* inner = node.operand(0)->ProducerIf<Cast>();
  Value* source = inner != nullptr ? inner->operand(0) : nullptr;
  if (source != nullptr && source->type && IsLossless(source->type.element, inner->result()->type.element)) {
    return source->type.element == to ? source : patch.Make(Cast{to}, {source});
  }
  return node.As<CastLike>() != nullptr ? patch.Make(Cast{to}, {node.operand(0)}) : nullptr;
}

// Leaves out the operands that add nothing, and takes in those of a Concat along the same axis.
Value* FlattenConcat(Patch& patch, const Node& node) {
  constexpr size_t kMostTakenIn = 16;  // The bound keeps a long chain linear.
  const TensorType& result = node.result()->type;
  const int64_t axis = NormalizeAxis(node.As<Concat>()->axis, result.rank());
  Values operands;
  for (Value* operand : node.operands()) {
    const Node* inner = operand->type.shape ? SoleProducer<Concat>(operand) : nullptr;
    if (inner != nullptr && inner->operands().size() <= kMostTakenIn &&
        NormalizeAxis(inner->As<Concat>()->axis, result.rank()) == axis) {
      operands.insert(operands.end(), inner->operands().begin(), inner->operands().end());
    } else if (result.rank() > 1 || operand->type.shape != Dims{0}) {
      operands.push_back(operand);
    }
  }
  if (operands.empty() || operands == node.operands()) return nullptr;
  return operands.size() == 1 ? operands[0] : patch.Make(node.op(), operands);
}

// An Expand does nothing for a node whose other operands bring the same sizes.
Value* SkipExpand(Patch& patch, const Node& node) {
  if (!node.IsOneOf<Add, Sub, Mul, Div, Where, And, Or, Equal, Less, Greater, LessOrEqual, GreaterOrEqual>())
    return nullptr;
  for (size_t i = 0; i < node.operands().size(); ++i) {
    const Node* expand = node.operand(i)->ProducerIf<Expand>();
    if (expand == nullptr || !BroadcastsInto(expand->operand(0), expand->result()->type.dims())) continue;
    const auto covers = [&](const Value* other) {
      return other != node.operand(i) && BroadcastsInto(node.operand(i), other->type.dims());
    };
    if (std::ranges::none_of(node.operands(), covers)) continue;
    Values operands = node.operands();
    operands[i] = expand->operand(0);
    return patch.Make(node.op(), operands);
  }
  return nullptr;
}

Value* Simplified(Patch& patch, const Node& node) {
  if (ReturnsItsOperand(node)) return node.operand(0);
  if (node.IsOneOf<Cast, CastLike>() && node.result()->type) return SkipLosslessCast(patch, node);
  if (!node.result()->type.shape) return nullptr;
  if (node.As<Concat>() != nullptr) return FlattenConcat(patch, node);
  if (const Node* inner = node.operand(0)->ProducerIf<Not>()) {
    if (node.As<Not>() != nullptr) return inner->operand(0);
    if (node.As<Where>() != nullptr)
      return patch.Make(Where{}, {inner->operand(0), node.operand(2), node.operand(1)});
  }
  Value* operand = node.As<Where>() != nullptr ? ChosenByConstant(node) : BesideNeutralConstant(node);
  return operand != nullptr ? operand : SkipExpand(patch, node);
}

bool RemoveIdentity(Graph& graph, Node& node) {
  if (node.operand(0) == nullptr || !node.regions().empty()) return false;
  const bool has_idle_mask = node.As<Dropout>() != nullptr && node.results().back()->uses().empty();
  if (node.results().size() > 1 && !has_idle_mask) return false;
  Patch patch(graph, node);
  Value* result = Simplified(patch, node);
  return result != nullptr && patch.Commit(Values(node.results().size(), result));
}

}  // namespace

void RemoveIdentities(Graph& graph) { RewriteEach(graph, RemoveIdentity); }

}  // namespace tensorsan
