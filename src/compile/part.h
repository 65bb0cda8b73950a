#pragma once

#include <optional>
#include <vector>

#include "compile/layout.h"
#include "ir/graph.h"

namespace tensorsan {

// A node with all its shapes known. A step has one part, or one for each node in the region of a Fused.
struct Part {
  struct Operand {
    TensorType type;
    bool from_part = false;  // `index` is that of an earlier part, or else of one of the step's operands.
    size_t index = 0;
    std::optional<Layout> layout;  // Absent if it is dense.

    // Its strides, if it is not dense but its rows are, and they are long enough to read where they lie.
    std::optional<std::vector<int64_t>> StridesWithDenseRows() const;
  };

  const Node* node = nullptr;
  std::vector<Operand> operands;
  std::vector<TensorType> results;
  double flops = 0;
  std::vector<Part> inner;  // The parts of a Fused within a Fused.

  std::vector<TensorType> OperandTypes() const;
  bool Has(size_t operand) const { return operand < operands.size() && operands[operand].type; }
  Shape ShapeOf(size_t operand) const { return *operands[operand].type.StaticShape(); }
  Shape ResultShape(size_t result = 0) const { return *results[result].StaticShape(); }

  // Absent unless the operand's value is known while binding.
  Tensor Known(size_t operand) const { return Has(operand) ? operands[operand].type.constant : Tensor(); }

  // A constant of the graph, as opposed to one of this binding: only that may be packed for good.
  Tensor StoredWeight(size_t operand) const;
};

// Whether a type with a static shape has no elements.
bool IsEmpty(const TensorType& type);

// Runs the shape rules on operands whose shapes are static. Throws what a run would, if they cannot fit.
std::vector<Part> PartsOf(const Node& node, std::vector<Part::Operand> operands);

}  // namespace tensorsan
