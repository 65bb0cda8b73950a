#pragma once

#include <map>
#include <string>

#include "ops/registry.h"

namespace tensorsan {

// Operands are multiplied in pairs, from the left.
struct Einsum {
  static constexpr OpInfo kInfo{.name = "Einsum", .max_operands = kAnyNumber};

  // One for each axis. A letter is its code; the axes under an ellipsis count down to -1.
  using Labels = std::vector<int>;

  struct Equation {
    std::vector<Labels> operands;
    Labels result;
    std::map<int, Dim> sizes;
  };

  std::string equation;
  void Describe(AttributeVisitor& attributes) { attributes.Required("equation", equation); }
  Equation Resolve(Types in) const;
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

void AddEinsumOps(OpList& list);

}  // namespace tensorsan
