#include "formats/onnx/optionals.h"

#include "formats/onnx/boundary.h"
#include "formats/onnx/composer.h"
#include "ops/guard.h"

namespace tensorsan::onnx {
namespace {

using Kind = Container::Kind;

Item EmptyOptional(Composer& c, const TypeProto& type) {
  const Container held = ContainerOf({}, type);
  Require(!held.optional, "an optional cannot hold another");
  Item item{.present = c.Constant(Tensor::Scalar(false))};
  const ElementType element = held.item.element;
  if (held.kind == Kind::kSequence) {
    item.sequence = Sequence{.element = element};
  } else if (held.kind == Kind::kMap) {
    item.tensor = c.Constant(Tensor::Zeros(element, {0}));
    item.keys = c.Constant(Tensor::Zeros(held.key, {0}));
  } else {
    // The declared sizes may be huge, and only the rank matters.
    item.tensor = c.Constant(Tensor::Zeros(element, Shape(held.item.shape ? held.item.rank() : 0, 1)));
  }
  return item;
}

}  // namespace

bool IsOptionalOp(const OperatorId& op) {
  return op.domain.empty() &&
         (op.name == "Optional" || op.name == "OptionalGetElement" || op.name == "OptionalHasElement");
}

Item BuildOptionalOp(Builder& builder, Draft draft, const Items& operands, const TypeProto* type) {
  Require(draft.result_count == 1, "it has {} outputs, but gives one", draft.result_count);
  Require(operands.size() <= 1, "it has {} inputs, but takes at most one", operands.size());
  AttributeVisitor::Reader(draft.attributes).RejectLeftovers();
  Composer c(builder);
  if (draft.op == "OptionalHasElement") {
    const bool has_flag = !operands.empty() && operands[0].present != nullptr;
    return {has_flag ? c.Make("Identity", {operands[0].present})
                     : c.Constant(Tensor::Scalar(!operands.empty()))};
  }
  if (draft.op == "OptionalGetElement") {
    Require(!operands.empty(), "its input 0 is missing");
    return Unwrapped(builder, operands[0]);
  }
  if (!operands.empty()) return AsOptional(builder, operands[0]);
  Require(type != nullptr, "it needs an input, or the attribute 'type'");
  return EmptyOptional(c, *type);
}

Item AsOptional(Builder builder, Item item) {
  if (item.present == nullptr) item.present = builder.MakeConstant(Tensor::Scalar(true));
  return item;
}

Item Unwrapped(Builder builder, Item item) {
  Value* present = std::exchange(item.present, nullptr);
  if (present == nullptr) return item;
  if (const Tensor known = present->type.KnownValue(); known && known.IntegerAt(0) != 0) return item;
  Composer c(builder);
  const Guard guard{.stops = true,
                    .message = "reads an optional that is empty",
                    .help = "give it a value, or test it with OptionalHasElement first"};
  Value* is_empty = c.Make("Not", {present});
  if (!item.sequence && item.keys == nullptr) {
    item.tensor = builder.Make(guard, {item.tensor, is_empty});
    return item;
  }
  // A length is read from a shape, which would leave the check unused. So the check decides the parts' sizes.
  Value* start = builder.Make(guard, {c.Integers({0}), is_empty});
  Values parts = ValuesOf(builder, {item});
  for (Value*& part : parts) part = c.Slice(part, 0, start);
  return Regrouped({item}, parts)[0];
}

}  // namespace tensorsan::onnx
