#pragma once

#include <optional>
#include <vector>

#include "ir/model.h"
#include "sanitize/outcome.h"

namespace tensorsan {

// Where an element of a value makes a node fail: a pole, the end of a domain, or that of a type.
struct Edge {
  enum class Side { kAtZero, kBelow, kAbove, kBeyond };  // The last is for the magnitude.

  const Node* node = nullptr;
  const Value* value = nullptr;  // An operand or the result.
  Side side = Side::kAtZero;
  double limit = 0;

  // The height of an element rises as it nears the edge, which it meets at the summit.
  double Height(double x) const;
  double Slope(double x) const;
  double Summit() const { return side == Side::kBelow ? -limit : limit; }

  // The position of the highest finite element.
  std::optional<int64_t> Highest(const Tensor& tensor) const;
};

// Those of the nodes outside regions, but for the poles and domains that the graph plainly guards.
std::vector<Edge> EdgesOf(const Model& model, const CheckOptions& check);

}  // namespace tensorsan
