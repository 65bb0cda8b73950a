#include "formats/stablehlo/emitter.h"

#include <algorithm>
#include <cstring>

#include "base/float_flags.h"
#include "base/limits.h"
#include "ir/builder.h"
#include "ir/inference.h"
#include "ops/evaluator.h"
#include "ops/registry.h"

namespace tensorsan::stablehlo {
namespace {

using enum ElementType;

// Absent unless all operands are known scalars, and nothing goes wrong.
Tensor Folded(const Node& node) {
  if (node.op().info().flow != Flow::kElementwise || node.op().name() == "Guard") return {};
  std::vector<Tensor> operands;
  for (const Value* operand : node.operands()) {
    if (!KnownNumber(operand)) return {};
    operands.push_back(operand->type.constant);
  }
  Tensor result;
  try {
    if (FaultFlagsOf([&] { result = EvaluateNode(node, operands)[0]; }) != 0) return {};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kFault) throw;
  }
  return result;
}

// Whether `shape` is that of a reduction's operand, with ones for the reduced axes.
bool KeepsReducedAxes(const Node& node, const Shape& shape) {
  if (!node.op().name().starts_with("Reduce")) return false;
  Shape kept = ShapeOf(node.operand(0));
  for (const int64_t axis : node.operand(1)->type.constant.Integers()) kept[axis] = 1;
  return kept == shape;
}

}  // namespace

void Budget::Spend(int64_t nodes) {
  spent_ += nodes;
  if (spent_ <= kMaxNodes) return;
  throw Error(ErrorKind::kLimit,
              Format("the model has more nodes than the limit of {}, with its functions inlined", kMaxNodes),
              "split the model, or write repeated steps with jax.lax.scan");
}

Values Emitter::MakeSeveral(Op op, const Values& operands, size_t count, Regions regions) {
  budget_.Spend(1);
  const Node* node = Builder(graph_, {origin_}).MakeNode(std::move(op), operands, count, std::move(regions));
  for (const Value* result : node->results()) {
    if (!node->regions().empty() || (result->type && result->type.StaticShape())) continue;
    ApplyShapeRule(*node);  // Throws the reason.
    Fail(ErrorKind::kInvalid, "its operands do not fit together");
  }
  return node->results();
}

Value* Emitter::Make(std::string_view op, const Values& operands, const Attributes& attributes) {
  Value* result = MakeSeveral(MakeOp(op, attributes), operands, 1)[0];
  const Tensor folded = Folded(*result->producer());
  return folded ? Constant(folded) : result;
}

Value* Emitter::Constant(Tensor value) { return Builder(graph_, {origin_}).MakeConstant(std::move(value)); }

Value* Emitter::Integer(int64_t value, ElementType element) {
  Tensor scalar = Tensor::Uninitialized(element, {});
  std::memcpy(scalar.mutable_data(), &value, ByteWidth(element));
  return Constant(scalar);
}

Value* Emitter::Like(double number, const Value* like) {
  return Constant(Tensor::Filled(ElementOf(like), {}, number));
}

Value* Emitter::Positions(int64_t count) { return Make("Range", {Integer(0), Integer(count), Integer(1)}); }

Value* Emitter::PositionsAlong(int64_t axis, const Shape& shape) {
  Shape line(shape.size(), 1);
  line[axis] = shape[axis];
  return Reshape(Positions(shape[axis]), line);
}

Value* Emitter::Cast(Value* value, ElementType to) {
  if (ElementOf(value) == to) return value;
  return Make("Cast", {value}, {{"to", static_cast<int64_t>(to)}, {"saturate", int64_t{0}}});
}

Value* Emitter::BitCast(Value* value, ElementType to) {
  const ElementType from = ElementOf(value);
  if (from == to) return value;
  Attributes attributes = {{"to", static_cast<int64_t>(to)}};
  if (from == kF16 || from == kBF16) attributes.push_back({"from", static_cast<int64_t>(from)});
  return Make("BitCast", {value}, attributes);
}

Value* Emitter::Reshape(Value* value, const Shape& shape) {
  Require(std::ssize(shape) <= kMaxRank, "it needs more axes than the limit of {}", kMaxRank);
  if (value->type.StaticShape() == shape) return value;
  if (const Node* inner = MadeBy(value, "Reshape"); inner != nullptr && inner->operand(0)->type.shape)
    return Reshape(inner->operand(0), shape);
  if (KnownNumber(value) && ElementCount(shape) == 1) return Constant(value->type.constant.Reshaped(shape));
  // This is how JAX spells `keepdims`, and the passes know a norm only with it.
  if (const Node* inner = value->producer(); inner != nullptr && KeepsReducedAxes(*inner, shape)) {
    Value* kept = For(inner->origins[0]).Make(inner->op().name(), inner->operands());
    kept->name = value->name;
    return kept;
  }
  Attributes attributes;
  if (std::ranges::count(shape, 0) > 0) attributes.push_back({"allowzero", int64_t{1}});
  return Make("Reshape", {value, Integers(shape)}, attributes);
}

Value* Emitter::Transpose(Value* value, Axes order) {
  if (const Node* inner = MadeBy(value, "Transpose")) {
    order = Picked(std::get<Axes>(inner->op().attributes()[0].value), order);
    value = inner->operand(0);
  }
  return std::ranges::is_sorted(order) ? value : Make("Transpose", {value}, {{"perm", order}});
}

Value* Emitter::Permute(Value* value, const Axes& order) {
  const Shape shape = ShapeOf(value);
  Axes moved = order;
  std::erase_if(moved, [&](int64_t axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(moved) ? Reshape(value, Picked(shape, order)) : Transpose(value, order);
}

Value* Emitter::WithRank(Value* value, int64_t rank) {
  return Reshape(value, Joined(Shape(rank - value->type.rank(), 1), ShapeOf(value)));
}

Value* Emitter::Expand(Value* value, const Shape& shape) {
  const Shape own = Joined(Shape(std::ssize(shape) - value->type.rank(), 1), ShapeOf(value));
  return own == shape ? Reshape(value, shape) : Make("Expand", {value, Integers(shape)});
}

Value* Emitter::Group(Value* value, std::vector<Axes> groups) {
  const Shape shape = ShapeOf(value);
  Shape grouped;
  Axes order;
  for (Axes& group : groups) {
    grouped.push_back(ElementCount(Picked(shape, group)));
    // Without its idle axes, a transpose is often one that a product can take in.
    if (group.size() > 1) std::erase_if(group, [&](int64_t axis) { return shape[axis] == 1; });
    order = Joined(std::move(order), group);
  }
  Axes kept = order;
  std::ranges::sort(kept);
  for (int64_t& axis : order) axis = std::ranges::find(kept, axis) - kept.begin();
  return Reshape(Transpose(Reshape(value, Picked(shape, kept)), order), grouped);
}

Value* Emitter::Slice(Value* value, int64_t axis, int64_t start, int64_t end, int64_t step) {
  if (start == 0 && step == 1 && end == ShapeOf(value)[axis]) return value;
  return Make("Slice", {value, Integers({start}), Integers({end}), Integers({axis}), Integers({step})});
}

Value* Emitter::Reverse(Value* value, const Axes& axes) {
  for (const int64_t axis : axes) {
    if (ShapeOf(value)[axis] > 1) value = Slice(value, axis, -1, INT64_MIN, -1);
  }
  return value;
}

Value* Emitter::PadEnd(Value* value, Value* fill, int64_t axis, int64_t after) {
  return Make("Pad", {value, Integers({0, after}), fill, Integers({axis})});
}

Value* Emitter::Pad(Value* value, Value* fill, const std::vector<Padding>& paddings) {
  Shape shape = ShapeOf(value);
  std::vector<int64_t> amounts(2 * shape.size());
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const auto& [before, after, between] = paddings[axis];
    if (between > 0 && shape[axis] > 1) {
      Shape split = shape;
      split.insert(split.begin() + axis + 1, 1);
      shape[axis] *= between + 1;
      value = Reshape(PadEnd(Reshape(value, split), fill, axis + 1, between), shape);
      value = Slice(value, axis, 0, shape[axis] -= between);
    }
    amounts[axis] = std::max<int64_t>(before, 0);
    amounts[shape.size() + axis] = std::max<int64_t>(after, 0);
    Require(shape[axis] + before + after >= 0, "it crops more than its axis {} holds", axis);
  }
  if (std::ranges::any_of(amounts, std::identity())) value = Make("Pad", {value, Integers(amounts), fill});
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const int64_t start = std::max<int64_t>(-paddings[axis].before, 0);
    value = Slice(value, axis, start, start + shape[axis] + paddings[axis].before + paddings[axis].after);
  }
  return value;
}

Shape ShapeOf(const Value* value) { return value->type.StaticShape().value(); }

std::optional<double> KnownNumber(const Value* value) {
  const Tensor& constant = value->type.constant;
  return constant && constant.size() == 1 ? std::optional(constant.FloatAt(0)) : std::nullopt;
}

Node* MadeBy(const Value* value, std::string_view op) {
  Node* node = value->producer();
  return node != nullptr && node->op().name() == op ? node : nullptr;
}

Axes OtherAxes(const Axes& axes, int64_t rank) {
  Axes others;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(axes, axis) == 0) others.push_back(axis);
  }
  return others;
}

Axes Inverse(const Axes& order) {
  Axes inverse(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

std::vector<int64_t> Joined(std::vector<int64_t> first, const std::vector<int64_t>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<int64_t> Picked(const std::vector<int64_t>& list, const Axes& positions) {
  std::vector<int64_t> picked;
  for (const int64_t position : positions) picked.push_back(list[position]);
  return picked;
}

void EraseUnused(Graph& graph) {
  std::vector<Node*> nodes = graph.nodes();
  std::ranges::reverse(nodes);
  for (Node* node : nodes) {
    if (node->IsUnused()) {
      graph.Erase(node);
      continue;
    }
    for (const auto& region : node->regions()) EraseUnused(*region);
    node->RemoveUnusedCaptures();
  }
}

}  // namespace tensorsan::stablehlo
