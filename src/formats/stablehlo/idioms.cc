#include "formats/stablehlo/idioms.h"

#include <cmath>
#include <numbers>

namespace tensorsan::stablehlo {
namespace {

// The operand of a node with this operator, or null, as for a null value.
Value* Inside(std::string_view op, const Value* value) {
  const Node* node = value != nullptr ? MadeBy(value, op) : nullptr;
  return node != nullptr ? node->operand(0) : nullptr;
}

// The other operand of a node that has this number as one.
Value* Beside(std::string_view op, double number, const Value* value) {
  const Node* node = value != nullptr ? MadeBy(value, op) : nullptr;
  for (size_t i = 0; node != nullptr && i < 2; ++i) {
    const std::optional<double> known = KnownNumber(node->operand(i));
    if ((known == number || known == static_cast<float>(number)) &&
        ShapeOf(node->operand(1 - i)) == ShapeOf(value))
      return node->operand(1 - i);
  }
  return nullptr;
}

// The one axis along which `value` reduces `data`, and which it keeps.
std::optional<int64_t> ReducedAxis(std::string_view op, const Value* value, const Value* data) {
  if (data == nullptr || Inside(op, value) != data) return std::nullopt;
  const Axes axes = value->producer()->operand(1)->type.constant.Integers();
  if (axes.size() != 1 || (value->type.rank() != data->type.rank() && axes[0] != 0)) return std::nullopt;
  return axes[0];
}

Value* BehindView(Value* value) {
  return MadeBy(value, "Reshape") != nullptr ? Inside("Reshape", value) : value;
}

// vmap moves axes of size 1 about, so `largest` may come from another view of the same rows.
bool IsMaximumAlong(int64_t axis, Value* largest, Value* data) {
  if (ReducedAxis("ReduceMax", largest, data) == axis) return true;
  Value* viewed = Inside("ReduceMax", BehindView(largest));
  if (viewed == nullptr || BehindView(viewed) != BehindView(data) || axis != data->type.rank() - 1)
    return false;
  Shape kept = ShapeOf(data);
  const int64_t length = std::exchange(kept.back(), 1);
  return BehindView(largest)->producer()->operand(1)->type.constant.Integers() ==
             Axes{viewed->type.rank() - 1} &&
         ShapeOf(viewed).back() == length && ShapeOf(largest) == kept;
}

// The same data before its views, if only a product and its scale lie behind them. Attention is fused only
// where the softmax follows those directly.
Value* ScoresBehindViews(Emitter& emitter, Value* value) {
  const Node* scaling = MadeBy(BehindView(value), "Mul");
  if (scaling == nullptr) scaling = MadeBy(BehindView(value), "Div");
  if (scaling != nullptr && !KnownNumber(scaling->operand(1))) return value;
  Value* scores = BehindView(scaling != nullptr ? scaling->operand(0) : value);
  if (MadeBy(scores, "MatMul") == nullptr || scores->type.rank() == 0 || ShapeOf(scores) == ShapeOf(value) ||
      ShapeOf(scores).back() != ShapeOf(value).back())
    return value;
  if (scaling == nullptr) return scores;
  return emitter.For(scaling->origins[0])
      .Make(scaling->op().name(), {scores, emitter.Reshape(scaling->operand(1), {})});
}

// `shifted` must be x - max(x), and `sum` that of its exponentials.
Value* MakeSoftmax(Emitter& emitter, std::string_view op, const Value* shifted, const Value* sum) {
  Value* x = Inside("Sub", shifted);
  const Value* exponentials = Inside("ReduceSum", sum);
  if (x == nullptr || Inside("Exp", exponentials) != shifted || ShapeOf(x) != ShapeOf(shifted))
    return nullptr;
  const std::optional<int64_t> axis = ReducedAxis("ReduceSum", sum, exponentials);
  if (!axis || !IsMaximumAlong(*axis, shifted->producer()->operand(1), x)) return nullptr;
  // Any NaN is born in the subtraction.
  Origin origin = *shifted->producer()->origins[0];
  origin.op = op == "Softmax" ? "softmax" : "log_softmax";
  const bool is_last = *axis == x->type.rank() - 1;
  Value* result =
      emitter.For(std::make_shared<Origin>(origin))
          .Make(op, {is_last ? ScoresBehindViews(emitter, x) : x}, {{"axis", is_last ? -1 : *axis}});
  return emitter.Reshape(result, ShapeOf(x));
}

// The operand of the operation of the file that gave `value`, whose nodes each have it behind their first.
Value* InsideOperation(std::string_view op, Value* value) {
  if (value->producer() == nullptr || value->producer()->origins[0]->op != op) return nullptr;
  const OriginPtr origin = value->producer()->origins[0];
  while (value != nullptr && value->producer() != nullptr && value->producer()->origins[0] == origin)
    value = value->producer()->operand(0);
  return value;
}

}  // namespace

Value* QuotientIdiom(Emitter& emitter, Value* dividend, Value* divisor) {
  if (KnownNumber(dividend) == 1.0 && dividend->type.rank() <= divisor->type.rank()) {
    Value* x = Inside("Neg", Inside("Exp", Beside("Add", 1, divisor)));
    return x != nullptr ? emitter.Make("Sigmoid", {x}) : nullptr;
  }
  const Value* shifted = Inside("Exp", dividend);
  return shifted != nullptr ? MakeSoftmax(emitter, "Softmax", shifted, divisor) : nullptr;
}

Value* DifferenceIdiom(Emitter& emitter, Value* minuend, Value* subtrahend) {
  return MakeSoftmax(emitter, "LogSoftmax", minuend, Inside("Log", subtrahend));
}

Value* ProductIdiom(Emitter& emitter, Value* a, Value* b) {
  Value* x = Beside("Mul", 0.5, a);
  if (x == nullptr ||
      x != Inside("Neg", Beside("Mul", 1 / std::numbers::sqrt2, InsideOperation("chlo.erfc", b))))
    return nullptr;
  return emitter.Make("Gelu", {x});
}

}  // namespace tensorsan::stablehlo
