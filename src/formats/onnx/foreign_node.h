#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "formats/onnx/composer.h"
#include "formats/onnx/proto.h"

// Operators from outside ONNX's default domain, which the importer spells with our own.
namespace tensorsan::onnx {

// Notes which operands and attributes were asked for, so that an option which no rule reads is refused. Shape
// arithmetic is on scalars, and is left to the passes, which fold what is known.
class ForeignNode : public Composer {
 public:
  ForeignNode(Builder& builder, Draft draft, Names outputs);

  size_t operand_count() const { return draft().operands.size(); }
  bool Wants(size_t result) const { return result < outputs_.size() && !outputs_[result].empty(); }
  Value* Optional(size_t position);
  Value* Operand(size_t position);

  bool Has(std::string_view name) const;
  template <typename T>
  std::vector<T> TakeList(std::string_view name) {
    return Take(name, std::vector<T>());
  }
  int64_t TakeCount(std::string_view name);  // It must be there, and be positive.

  // Refuses the attribute unless it is absent or has this value.
  template <typename T>
  void TakeOnly(std::string_view name, const T& usual) {
    if (Take(name, usual) != usual) Refuse(Format("the attribute '{}' other than {}", name, usual));
  }
  [[noreturn]] static void Refuse(std::string_view what);

  // Throws if an operand or an attribute was never read, or a wanted result is null or missing.
  void Finish(const Values& results) const;

  Values MakeSeveral(std::string_view op, const Values& operands, const Attributes& attributes, size_t count);
  Value* Integer(int64_t value) { return Constant(Tensor::Scalar(value)); }

  // A constant with the element type of `like`.
  Value* Like(Value* like, const Tensor& tensor);
  Value* Like(Value* like, double number) { return Like(like, Tensor::Scalar(number)); }

  Value* Plus(Value* value, Value* optional);
  Value* Scaled(Value* value, double factor);
  Value* Slice(Value* value, int64_t axis, int64_t start, int64_t end, int64_t step = 1);
  Value* Slice(Value* value, int64_t axis, Value* start, Value* end);

  Value* SizeOf(Value* value, int64_t axis);
  Value* ShapeFrom(Values sizes);
  Value* Count(Value* end);  // 0, 1, ..., end - 1.

 private:
  Names outputs_;
  std::vector<bool> is_read_;
};

// Zero if it is not known while importing.
int64_t KnownSize(const Value* value, int64_t axis);

// Throws if it is not known while importing.
int64_t RankOf(const Value* value, std::string_view role);

struct ForeignRule {
  std::string_view domain;
  std::string_view op;
  Values (*spell)(ForeignNode&);  // A result that it cannot give is null.
};

std::span<const ForeignRule> AttentionRules();
std::span<const ForeignRule> FusionRules();
std::span<const ForeignRule> ClassicalRules();

// Null if there is none.
const ForeignRule* FindForeignRule(const OperatorId& op);

// `outputs` are the names of the node's outputs.
Values BuildForeign(const ForeignRule& rule, Builder& builder, Draft draft, const Names& outputs);

}  // namespace tensorsan::onnx
