#pragma once

#include "ops/registry.h"
#include "tensor/tiny.h"

namespace tensorsan {

struct Cast {
  static constexpr OpInfo kInfo{.name = "Cast", .flow = Flow::kElementwise, .accepts_unranked = true};
  ElementType to = ElementType::kF32;
  TinyRounding rounding;  // The default, unless it matters to `to`.
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// CastLike(x, like). Only the element type of `like` matters.
struct CastLike {
  static constexpr OpInfo kInfo{
      .name = "CastLike", .min_operands = 2, .max_operands = 2, .accepts_unranked = true};
  TinyRounding rounding;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  Tensor Spread(Tensors /*in*/, const Tensor& mask) const { return mask; }
};

void AddCastOps(OpList& list);

}  // namespace tensorsan
