#include "formats/onnx/composer.h"

#include "ops/registry.h"

namespace tensorsan::onnx {

Value* Composer::Operand(size_t position) const {
  Require(Optional(position) != nullptr, "its input {} is missing", position);
  return Optional(position);
}

void Composer::Erase(std::string_view name) {
  std::erase_if(draft_.attributes, [&](const Attribute& attribute) { return attribute.name == name; });
}

Value* Composer::Make(std::string_view op, Values operands, const Attributes& attributes) {
  while (operands.back() == nullptr) operands.pop_back();
  return builder_.Make(MakeOp(op, attributes), operands);
}

Value* Composer::ScalarLike(double value, Value* like) {
  const ElementType element = IsFloat(like->type.element) ? like->type.element : ElementType::kF64;
  return CastLike(Constant(Tensor::Filled(element, {}, value)), like);
}

Value* Composer::CastTo(Value* value, ElementType element) {
  return value->type.element == element ? value
                                        : Make("Cast", {value}, {{"to", static_cast<int64_t>(element)}});
}

Value* Composer::CastLike(Value* value, Value* like) {
  return like->type ? CastTo(value, like->type.element) : Make("CastLike", {value, like});
}

Value* Composer::Size(Value* value, int64_t axis) {
  if (const std::optional<int64_t> size = FixedSize(value, axis)) return Integers({*size});
  return Make("Gather", {Make("Shape", {value}), Integers({axis})});
}

Value* Composer::Positions(Value* size) {
  return Make("Range",
              {Constant(Tensor::Scalar<int64_t>(0)), Scalar(size), Constant(Tensor::Scalar<int64_t>(1))});
}

Value* Composer::Slice(Value* value, int64_t axis, Value* start, Value* end, int64_t step) {
  if (end == nullptr) end = Integers({step > 0 ? INT64_MAX : INT64_MIN});
  return Make("Slice", {value, start, end, Integers({axis}), step != 1 ? Integers({step}) : nullptr});
}

std::optional<int64_t> FixedSize(const Value* value, int64_t axis) {
  if (!value->type.shape || !value->type.dim(axis).is_constant()) return std::nullopt;
  return value->type.dim(axis).constant();
}

}  // namespace tensorsan::onnx
