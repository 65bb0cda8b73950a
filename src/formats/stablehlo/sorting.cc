// sort and top_k.

#include "formats/stablehlo/rules.h"
#include "ops/ranking.h"

namespace tensorsan::stablehlo {
namespace {

using enum ElementType;

Values Best(Step& step, Value* keys, int64_t count, int64_t axis, bool largest) {
  return step.MakeSeveral(TopK{.axis = axis, .largest = largest}, {keys, step.Integers({count})}, 2);
}

// Whether it sorts by its first operand as jnp.sort does: ascending, with the zeros alike and NaN last.
bool SortsPlainly(const Step& step) {
  const std::string formula = step.Formula(0);
  const auto canonical = [](char x) { return Format("select(NE({0},{0}),nan,select(EQ({0},0),0,{0}))", x); };
  if (IsInteger(step.OperandType(0).element)) return formula == "LT(a,b)";
  return formula == Format("totalLT({},{})", canonical('a'), canonical('b'));
}

// TopK puts NaN first and ties in their order, so this is its order backwards, of the keys backwards.
Value* PlainOrder(Step& step, Value* keys, int64_t axis) {
  const int64_t count = ShapeOf(keys)[axis];
  if (IsInteger(ElementOf(keys))) return Best(step, keys, count, axis, false)[1];
  Value* backward = Best(step, step.Reverse(keys, {axis}), count, axis, true)[1];
  return step.Make("Sub", {step.Integer(count - 1), step.Reverse(backward, {axis})});
}

Value* Precedes(Step& step, const Values& a, const Values& b) {
  Values arguments;
  for (size_t i = 0; i + 1 < a.size(); ++i) arguments.insert(arguments.end(), {a[i], b[i]});
  const Values results = step.Apply(0, arguments);
  Require(results.size() == 1 && ElementOf(results[0]) == kBool, "its comparator must return one bool");
  return results[0];
}

// Orders each pair of positions that differ by `mask`. The last of the values holds where each element began.
void OrderPairs(Step& step, Values& values, int64_t axis, int64_t mask) {
  const Shape shape = ShapeOf(values[0]);
  Value* own = step.PositionsAlong(axis, shape);
  Value* partner = step.Make("BitwiseXor", {own, step.Integer(mask)});
  partner = step.Where(step.Make("Less", {partner, step.Integer(shape[axis])}), partner, own);
  Values others;
  for (Value* value : values)
    others.push_back(step.Make("Gather", {value, step.Reshape(partner, {shape[axis]})}, {{"axis", axis}}));
  // Both partners ask the same question, so they agree even if the comparator is no strict order.
  Value* is_lower = step.Make("Less", {own, partner});
  Values lower, upper;
  for (size_t i = 0; i < values.size(); ++i) {
    lower.push_back(step.Where(is_lower, values[i], others[i]));
    upper.push_back(step.Where(is_lower, others[i], values[i]));
  }
  Value* began_later = step.Make("Less", {upper.back(), lower.back()});
  Value* may_pass = step.Make("And", {began_later, step.Make("Not", {Precedes(step, lower, upper)})});
  Value* swaps = step.Make("Or", {Precedes(step, upper, lower), may_pass});
  for (size_t i = 0; i < values.size(); ++i) values[i] = step.Where(swaps, others[i], values[i]);
}

// A bitonic network, in the form whose every comparison points upwards, which works for any length. It is
// stable.
Values SortByNetwork(Step& step, Values values, int64_t axis) {
  const Shape shape = ShapeOf(values[0]);
  values.push_back(step.Expand(step.PositionsAlong(axis, shape), shape));
  for (int64_t half = 1; half < shape[axis]; half *= 2) {
    OrderPairs(step, values, axis, 2 * half - 1);
    for (int64_t distance = half / 2; distance > 0; distance /= 2) OrderPairs(step, values, axis, distance);
  }
  values.pop_back();
  return values;
}

Values Sort(Step& step) {
  const int64_t given = step.Number({"dimension"}, -1);
  const int64_t axis = given < 0 ? given + step.Rank(0) : given;
  RequireAxes({axis}, step.Rank(0));
  Values values = step.Wholes(0, step.operand_count());
  if (ElementCount(ShapeOf(values[0])) == 0) return values;
  if (!SortsPlainly(step)) return SortByNetwork(step, values, axis);
  Value* order = PlainOrder(step, values[0], axis);
  for (Value*& value : values) value = step.Make("GatherElements", {value, order}, {{"axis", axis}});
  return values;
}

Values Largest(Step& step) {
  const Values best = Best(step, step.Whole(0), step.Number({"k"}), -1, true);
  return {best[0], step.Cast(best[1], kI32)};
}

// XLA computes it exactly on a CPU too. Its comparator is a function of one comparison.
Values ApproximateTopK(Step& step) {
  const Attr* called = step.Find({"called_computations"});
  const auto& functions = step.translator().module().functions;
  const auto found = called != nullptr && called->items.size() == 1 ? functions.find(called->items[0].text)
                                                                    : functions.end();
  Require(found != functions.end() && found->second.body.operations.size() == 1,
          "its comparator is not one comparison");
  const bool largest = found->second.body.operations[0].attributes.HoldsWord("GT");
  const int64_t axis = step.Axis({"reduction_dim"}, step.Rank(0));
  Require(std::ssize(step.ResultType().shape) == step.Rank(0),
          "its result has another rank than its operand");
  const Values inputs = step.Wholes(0, 2);
  const Values best = Best(step, inputs[0], step.ResultType().shape[axis], axis, largest);
  return {best[0], step.Make("GatherElements", {inputs[1], best[1]}, {{"axis", axis}})};
}

constexpr Rule kSortingRules[] = {
    {"@ApproxTopK", 4, Rule::Form::kWhole, ApproximateTopK},
    {"chlo.top_k", 1, Rule::Form::kWhole, Largest},
    {"stablehlo.sort", Rule::kAny, Rule::Form::kWhole, Sort},
};

}  // namespace

Rules SortingRules() { return kSortingRules; }

}  // namespace tensorsan::stablehlo
