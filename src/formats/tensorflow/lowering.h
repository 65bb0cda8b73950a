#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/onnx/composer.h"
#include "formats/tensorflow/item.h"
#include "formats/tensorflow/program.h"
#include "ops/guard.h"

namespace tensorsan::tf {

using Ints = std::vector<int64_t>;

// Thrown for an input that the IR takes as an attribute, and that only a run knows. The importer then lowers
// the step once for each candidate.
struct NeedsConstant : std::exception {
  explicit NeedsConstant(size_t position) : input(position) {}

  size_t input;
  std::vector<Tensor> candidates;
};

struct Access {
  Variable* variable;
  Origin origin;
  bool writes;
};

// What all steps of one import share.
struct Context {
  const Program& program;
  Resources& resources;
  std::vector<Access> accesses;  // In the order of import.
  int64_t streams = 0;           // Of random numbers.
};

// A builder whose nodes can be looked over afterwards.
class StepBuilder : public Builder {
 public:
  using Builder::Builder;
  using Builder::made;
};

// One step, and the means to spell it in our operators.
class Lowering : private StepBuilder, public onnx::Composer {
 public:
  Lowering(Context& context, const Frame& frame, const Step& step, Items inputs);

  Context& context() const { return context_; }
  const Frame& frame() const { return frame_; }
  const Step& step() const { return step_; }
  Origin origin() const;

  size_t input_count() const { return inputs_.size(); }
  const Item& ItemAt(size_t position) const;
  Value* In(size_t position);
  Value* Maybe(size_t position);  // Null if it is omitted.
  Values Ins(size_t first, size_t end);
  Values Ins() { return Ins(0, input_count()); }
  Value* Wide(Value* integers) { return CastTo(integers, ElementType::kI64); }
  Value* Sizes(size_t position);  // As a list of int64.

  // Inputs that must be known before a run.
  Ints Fixed(size_t position);
  int64_t FixedScalar(size_t position);
  int64_t Axis(size_t position, int64_t rank);  // Never negative.
  Ints Permutation(size_t position, int64_t rank);

  int64_t Int(std::string_view name, int64_t fallback = 0) const { return step_.Attribute(name, fallback); }
  bool Flag(std::string_view name) const { return Int(name) != 0; }
  float Real(std::string_view name, float fallback) const { return step_.Attribute(name, fallback); }
  Ints IntList(std::string_view name) const { return step_.Attribute(name, Ints()); }
  std::string Text(std::string_view name, std::string fallback = {}) const;
  ElementType Type(std::string_view name, ElementType fallback = ElementType::kUnknown) const;

  // These throw if the rank is not known.
  const Dims& DimsOf(const Value* value) const;
  int64_t Rank(const Value* value) const { return std::ssize(DimsOf(value)); }
  void RequireRank(const Value* value, int64_t rank, std::string_view what) const;
  int64_t Static(const Value* value, int64_t axis) const;  // A size that is the same in every run.

  using Composer::Make;
  using StepBuilder::MakeNode;
  Values MakeMany(std::string_view op, const Values& operands, const Attributes& attributes, size_t count);
  Value* Integer(int64_t value) { return Constant(Tensor::Scalar(value)); }
  Value* Bool(bool value) { return Constant(Tensor::Scalar(value)); }
  Value* ShapeOf(Value* value) { return Make("Shape", {value}); }
  Value* ShapeOf(Value* value, int64_t first, int64_t end = kMaxRank);
  Value* Reshape(Value* value, Value* sizes);  // A size of zero is zero.
  Value* Flat(Value* value);
  Value* Squeeze(Value* value, const Ints& axes) { return Make("Squeeze", {value, Integers(axes)}); }
  Value* Filled(Value* scalar, Value* sizes) { return Make("Expand", {scalar, sizes}); }
  Value* Zeros(ElementType element, Value* sizes);
  Value* Any(Value* bools);
  Value* MoveAxis(Value* value, int64_t from, int64_t to);

  Value* Guarded(Value* value, Value* broken, const Guard& guard);

  // The IR counts a negative index from the end, and TensorFlow refuses it. The result is int64.
  Value* Index(Value* indices);

  // Throws if a node's operands do not fit. Small results of known operands become known.
  void Finish();

 private:
  void RejectMisfits() const;

  Context& context_;
  const Frame& frame_;
  const Step& step_;
  Items inputs_;
};

// The value of an int or bool tensor, if it is known.
std::optional<Ints> KnownIntegers(const Value* value);

// 0, 1 and so on, up to `end`.
Ints Sequence(int64_t first, int64_t end);

}  // namespace tensorsan::tf
