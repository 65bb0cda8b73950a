#pragma once

#include "ops/registry.h"

// Operators that make a tensor from a few numbers.
namespace tensorsan {

// ConstantOfShape(shape).
struct ConstantOfShape {
  static constexpr OpInfo kInfo{.name = "ConstantOfShape", .shape_operands = {0}};
  Tensor value = Tensor::Zeros(ElementType::kF32, {1});
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// Range(start, limit, delta).
struct Range {
  static constexpr OpInfo kInfo{
      .name = "Range", .min_operands = 3, .max_operands = 3, .shape_operands = {0, 1, 2}};
  ElementType stash_type = ElementType::kF32;
  void Describe(AttributeVisitor& attributes) { attributes("stash_type", stash_type); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

struct EyeLike {
  static constexpr OpInfo kInfo{.name = "EyeLike"};
  std::optional<ElementType> dtype;
  int64_t k = 0;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

void AddGeneratorOps(OpList& list);

}  // namespace tensorsan
