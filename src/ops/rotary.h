#pragma once

#include "ops/registry.h"

namespace tensorsan {

// Rotary(x, cos, sin), which only a pass makes. Each pair (a, b) of the last axis becomes (a cos - b sin,
// b cos + a sin). The tables broadcast to x, but their last axis has an entry for each value or for each
// pair.
struct Rotary {
  static constexpr OpInfo kInfo{.name = "Rotary", .min_operands = 3, .max_operands = 3};
  bool interleaved = false;  // A pair is two neighbours, and not one value from each half.
  void Describe(AttributeVisitor& attributes) { attributes("interleaved", interleaved); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

void AddRotaryOps(OpList& list);

}  // namespace tensorsan
