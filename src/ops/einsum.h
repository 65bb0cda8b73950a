#pragma once

#include <string>

#include "ops/registry.h"

namespace tensorsan {

// Operands are multiplied in pairs, from the left.
struct Einsum {
  static constexpr OpInfo kInfo{.name = "Einsum", .max_operands = kAnyNumber};
  std::string equation;
  void Describe(AttributeVisitor& attributes) { attributes.Required("equation", equation); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

void AddEinsumOps(OpList& list);

}  // namespace tensorsan
