#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/onnx/upgrade.h"

namespace tensorsan::onnx {

// A draft, and the means to spell it in other operators. Sizes are int64 lists of one element.
class Composer {
 public:
  explicit Composer(Builder& builder, Draft draft = {}, int64_t opset = kNewestOpset)
      : builder_(builder), draft_(std::move(draft)), opset_(opset) {}

  int64_t opset() const { return opset_; }
  std::string_view op() const { return draft_.op; }
  size_t result_count() const { return draft_.result_count; }
  Value* Optional(size_t position) const {
    return position < draft_.operands.size() ? draft_.operands[position] : nullptr;
  }
  Value* Operand(size_t position) const;

  template <typename T>
  T Take(std::string_view name, T fallback) {
    AttributeVisitor::Reader(draft_.attributes)(name, fallback);
    Erase(name);
    return fallback;
  }
  Attributes TakeRest() { return std::exchange(draft_.attributes, {}); }

  Value* Make(std::string_view op, Values operands, const Attributes& attributes = {});
  Value* Constant(Tensor value) { return builder_.MakeConstant(std::move(value)); }
  Value* Integers(const std::vector<int64_t>& values) { return builder_.MakeIntegers(values); }
  Value* ScalarLike(double value, Value* like);
  Value* CastTo(Value* value, ElementType element);
  Value* CastLike(Value* value, Value* like);

  Value* Size(Value* value, int64_t axis);
  Value* Join(const Values& parts, int64_t axis = 0) { return Make("Concat", parts, {{"axis", axis}}); }
  Value* Scalar(Value* size) { return Make("Reshape", {size, Integers({})}); }
  Value* Positions(Value* size);  // 0, 1, 2 and so on.
  Value* Unsqueeze(Value* value, const std::vector<int64_t>& axes) {
    return Make("Unsqueeze", {value, Integers(axes)});
  }
  Value* Transpose(Value* value, std::vector<int64_t> order) {
    return Make("Transpose", {value}, {{"perm", std::move(order)}});
  }

  // Without an end, to the end of the axis.
  Value* Slice(Value* value, int64_t axis, Value* start, Value* end = nullptr, int64_t step = 1);

 protected:
  Builder& builder() const { return builder_; }
  const Draft& draft() const { return draft_; }

 private:
  void Erase(std::string_view name);

  Builder& builder_;
  Draft draft_;
  int64_t opset_;
};

// A size that is the same in every run.
std::optional<int64_t> FixedSize(const Value* value, int64_t axis);

}  // namespace tensorsan::onnx
