#pragma once

#include <string>

#include "ops/registry.h"

namespace tensorsan {

// Guard(value, broken) gives the value. A reader adds it where its own spelling of an operator would hide
// that a rule of the format is broken. The elements of the value where `broken` holds are then a fault.
struct Guard {
  static constexpr OpInfo kInfo{.name = "Guard",
                                .min_operands = 2,
                                .max_operands = 2,
                                .flow = Flow::kElementwise,
                                .accepts_unranked = true};
  enum class Kind : uint8_t { kOutOfBounds, kUninitialized, kShape };

  Kind kind = Kind::kOutOfBounds;
  bool stops = false;   // Otherwise the format defines a result, and only a check tells of the fault.
  std::string message;  // Follows the name of the node's operator.
  std::string help;
  bool names_value = false;  // The value is an index, and worth showing.

  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const;
};

void AddGuardOps(OpList& list);

}  // namespace tensorsan
