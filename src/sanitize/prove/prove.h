#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/model.h"
#include "sanitize/prove/interval.h"

namespace tensorsan {

// A proof assumes that no input is empty, and that no sum over axes of open size has more terms than this.
inline constexpr int64_t kMostOpenTerms = int64_t{1} << 20;

enum class Verdict {
  kProved,       // It never makes an infinity or a NaN.
  kConditional,  // Nor does this, in any run in which the open nodes before it do not.
  kOpen,         // The bounds allow such a fault. That does not say that some input causes it.
};

// Of a node with a float result, or of a weight or an input that does not fit its type.
struct NodeProof {
  OriginPtr origin;
  ElementType type = ElementType::kF32;
  Verdict verdict = Verdict::kProved;
  Interval bounds;     // Of its results. Those of an open node are not yet rounded to `type`.
  std::string reason;  // Why it is open: "may overflow".
};

struct Proof {
  ElementType as = ElementType::kUnknown;
  std::vector<NodeProof> nodes;  // In the graph's order.

  int64_t Count(Verdict verdict) const;
};

// One for each input. Without an interval, an input has its default or, if there is none, any finite values.
using InputIntervals = std::vector<std::optional<Interval>>;

// Bounds every value, for inputs of all sizes. `as` and `clamp` mean what they do in CheckOptions.
Proof Prove(const Model& model, const InputIntervals& inputs, ElementType as = ElementType::kUnknown,
            bool clamp = true);

}  // namespace tensorsan
