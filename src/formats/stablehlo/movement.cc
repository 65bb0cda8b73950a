// Operations that make, rearrange or only pass on elements.

#include <algorithm>

#include "formats/stablehlo/elementwise.h"

namespace tensorsan::stablehlo {
namespace {

using enum Rule::Form;

void RequireResultShape(const Step& step, const Shape& shape) {
  Require(step.ResultType().shape == shape, "it gives the shape {}, but the file says {}", ToString(shape),
          Quoted(step.ResultType().text));
}

bool StaysAsItIs(Step& step) { return step.place().on_all_elements || step.Compact(0)->type.rank() == 0; }

Values Constant(Step& step) {
  const Tensor& value = step.translator().ValueOfConstant(step.op());
  RequireType(step.Find({"value"})->types[0], step.ResultType(), "its value");
  if (value.size() == 1) return {step.Constant(value.Reshaped({}))};
  Origin weight = step.origin();
  weight.kind = Origin::Kind::kWeight;
  weight.op.clear();
  return {step.For(std::make_shared<Origin>(weight)).Constant(value)};
}

Values Iota(Step& step) {
  const Type& type = step.ResultType();
  const int64_t axis = step.Axis({"dim", "iota_dimension"}, std::ssize(type.shape));
  return {step.Cast(step.PositionsAlong(axis, type.shape), type.element)};
}

Values BroadcastInDim(Step& step) {
  const Shape& target = step.ResultType().shape;
  const Axes places = step.AxesOf({"dims", "broadcast_dimensions"}, std::ssize(target));
  Require(std::ssize(places) == step.Rank(0), "it places {} axes, but its operand has {}", places.size(),
          step.Rank(0));
  for (size_t axis = 0; axis < places.size(); ++axis) {
    const int64_t size = step.OperandType(0).shape[axis];
    Require(size == 1 || size == target[places[axis]], "it cannot broadcast {} to {}",
            Quoted(step.OperandType(0).text), Quoted(step.ResultType().text));
  }
  Value* value = step.Compact(0);
  if (step.place().on_all_elements) return {value};
  const Axes own(places.end() - value->type.rank(), places.end());
  Axes sorted = own;
  std::ranges::sort(sorted);
  Axes order;
  Shape shape(target.size(), 1);
  for (const int64_t place : sorted) {
    order.push_back(std::ranges::find(own, place) - own.begin());
    shape[place] = ShapeOf(value)[order.back()];
  }
  // A reduction keeps all its axes, which `keepdims` would. A weight keeps the shape that a norm expects.
  const bool is_reduced =
      value->producer() != nullptr && value->producer()->op().name().starts_with("Reduce");
  if (!is_reduced) shape.erase(shape.begin(), sorted.empty() ? shape.end() : shape.begin() + sorted[0]);
  return {step.Reshape(step.Permute(value, order), shape)};
}

Values Reshape(Step& step) {
  const Shape& target = step.ResultType().shape;
  Require(ElementCount(target) == ElementCount(step.OperandType(0).shape), "it cannot reshape {} to {}",
          Quoted(step.OperandType(0).text), Quoted(step.ResultType().text));
  return {StaysAsItIs(step) ? step.Compact(0) : step.Reshape(step.Whole(0), target)};
}

Values Transpose(Step& step) {
  const Axes order = step.AxesOf({"dims", "permutation"}, step.Rank(0));
  Require(std::ssize(order) == step.Rank(0), "its permutation does not name every axis");
  RequireResultShape(step, Picked(step.OperandType(0).shape, order));
  if (StaysAsItIs(step)) return {step.Compact(0)};
  return {step.Permute(step.WithRank(step.Compact(0), step.Rank(0)), order)};
}

Values Slice(Step& step) {
  const Shape& shape = step.OperandType(0).shape;
  const std::vector<int64_t> starts = step.Numbers({"start_indices"}, shape.size());
  const std::vector<int64_t> limits = step.Numbers({"limit_indices"}, shape.size());
  const std::vector<int64_t> strides = step.Positives({"strides"}, shape.size());
  Value* value = step.Whole(0);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    Require(0 <= starts[axis] && starts[axis] <= limits[axis] && limits[axis] <= shape[axis],
            "the range {}:{} is outside its axis of size {}", starts[axis], limits[axis], shape[axis]);
    value = step.Slice(value, axis, starts[axis], limits[axis], strides[axis]);
  }
  return {value};
}

Values Concatenate(Step& step) {
  const int64_t axis = step.Axis({"dim", "dimension"}, step.Rank(0));
  Values parts;
  for (size_t i = 0; i < step.operand_count(); ++i) parts.push_back(step.Whole(i));
  return {step.Make("Concat", parts, {{"axis", axis}})};
}

Values Pad(Step& step) {
  const size_t rank = step.Rank(0);
  const std::vector<int64_t> before = step.Numbers({"low", "edge_padding_low"}, rank);
  const std::vector<int64_t> after = step.Numbers({"high", "edge_padding_high"}, rank);
  const std::vector<int64_t> between = step.Numbers({"interior", "interior_padding"}, rank);
  std::vector<Emitter::Padding> paddings;
  for (size_t axis = 0; axis < rank; ++axis) {
    Require(between[axis] >= 0, "its interior padding is negative");
    paddings.push_back({before[axis], after[axis], between[axis]});
  }
  return {step.Pad(step.Whole(0), step.Scalar(1), paddings)};
}

Values Reverse(Step& step) {
  return {step.Reverse(step.Whole(0), step.AxesOf({"dims", "dimensions"}, step.Rank(0)))};
}

// The narrower type has one more axis, with the lowest part first.
Values BitcastConvert(Step& step) {
  const Type &from = step.OperandType(0), &to = step.ResultType();
  const int from_bits = BitWidth(from.element), to_bits = BitWidth(to.element);
  if (from_bits == to_bits) {
    RequireResultShape(step, from.shape);
    return {step.BitCast(step.Compact(0), to.element)};
  }
  const ElementType from_word = IntegerOfWidth(from_bits, false), to_word = IntegerOfWidth(to_bits, false);
  const bool splits = from_bits > to_bits;
  const int64_t part_bits = std::min(from_bits, to_bits), parts = std::max(from_bits, to_bits) / part_bits;
  Require((splits ? to : from).shape == Joined((splits ? from : to).shape, {parts}),
          "it cannot read {} as {}", Quoted(from.text), Quoted(to.text));
  Value* bits = step.Cast(step.BitCast(step.Whole(0), from_word), ElementType::kU64);
  Value* offsets =
      step.Cast(step.With("Mul", step.Positions(parts), static_cast<double>(part_bits)), ElementType::kU64);
  if (splits) {
    bits = Shift(step, "RIGHT", step.Reshape(bits, Joined(from.shape, {1})), offsets);
    bits = step.Make("BitwiseAnd", {bits, step.Integer((int64_t{1} << part_bits) - 1, ElementType::kU64)});
  } else {
    bits = step.Make("ReduceSum", {Shift(step, "LEFT", bits, offsets), step.Integers({step.Rank(0) - 1})},
                     {{"keepdims", int64_t{0}}});
  }
  return {step.BitCast(step.Cast(bits, to_word), to.element)};
}

Values DimensionSize(Step& step) {
  const int64_t axis = step.Axis({"dim", "dimension"}, step.Rank(0));
  return {step.Integer(step.OperandType(0).shape[axis], ElementType::kI32)};
}

// Hints about devices, layouts and scheduling.
Values PassOn(Step& step) {
  Values values;
  for (size_t i = 0; i < step.operand_count(); ++i) {
    RequireType(step.ResultType(i), step.OperandType(i), "a result");
    values.push_back(step.Compact(i));
  }
  return values;
}

// Such as jax.debug.print.
Values SkipCallback(Step& step) {
  if (step.op().result_count == 0) return {};
  throw Error(ErrorKind::kUnsupported, "it calls back into Python for a value",
              "export the function without jax.pure_callback and io_callback");
}

constexpr Rule kMovementRules[] = {
    {"@annotate_device_placement", 1, kCompact, PassOn},
    {"@LayoutConstraint", 1, kCompact, PassOn},
    {"@Sharding", 1, kCompact, PassOn},
    {"@xla_ffi_python_cpu_callback", Rule::kAny, kCompact, SkipCallback},
    {"@xla_python_cpu_callback", Rule::kAny, kCompact, SkipCallback},
    {"chlo.constant", 0, kCompact, Constant},
    {"sdy.sharding_constraint", 1, kCompact, PassOn},
    {"stablehlo.bitcast_convert", 1, kCompact, BitcastConvert},
    {"stablehlo.broadcast_in_dim", 1, kCompact, BroadcastInDim},
    {"stablehlo.concatenate", Rule::kAny, kWhole, Concatenate},
    {"stablehlo.constant", 0, kCompact, Constant},
    {"stablehlo.get_dimension_size", 1, kWhole, DimensionSize},
    {"stablehlo.iota", 0, kCompact, Iota},
    {"stablehlo.optimization_barrier", Rule::kAny, kCompact, PassOn},
    {"stablehlo.pad", 2, kWhole, Pad},
    {"stablehlo.reshape", 1, kCompact, Reshape},
    {"stablehlo.reverse", 1, kWhole, Reverse},
    {"stablehlo.slice", 1, kWhole, Slice},
    {"stablehlo.transpose", 1, kCompact, Transpose},
};

}  // namespace

Rules MovementRules() { return kMovementRules; }

}  // namespace tensorsan::stablehlo
