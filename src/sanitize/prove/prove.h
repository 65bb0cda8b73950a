#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/model.h"
#include "sanitize/prove/interval.h"

namespace tensorsan {

enum class Verdict {
  kProved,     // It never overflows, divides by zero or makes a NaN.
  kOpen,       // The bounds allow such a fault. That does not say that some input causes it.
  kInherited,  // Open only because an operand may carry the fault of an open node before it.
};

// Of a node with a float result, or of a weight or an input that does not fit its type.
struct NodeProof {
  OriginPtr origin;
  ElementType type = ElementType::kF32;
  Verdict verdict = Verdict::kProved;
  Interval bounds;     // Of its results, before they are rounded to `type`.
  std::string reason;  // Why it is open: "may overflow".
};

struct Proof {
  ElementType as = ElementType::kUnknown;
  std::vector<NodeProof> nodes;  // In the graph's order.

  int64_t Count(Verdict verdict) const;
};

// Bounds every value for all inputs of any size whose elements lie in `inputs`, one interval for each input.
// `as` and `clamp` mean what they do in CheckOptions.
Proof Prove(const Model& model, const std::vector<Interval>& inputs, ElementType as = ElementType::kUnknown,
            bool clamp = true);

}  // namespace tensorsan
