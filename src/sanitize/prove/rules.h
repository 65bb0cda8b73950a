#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "sanitize/prove/bounds.h"

// The bounds of a node's results before they are rounded, from those of its operands. No operand may be NaN.
// Each family gives nothing for an operator that it does not know.
namespace tensorsan {

using OperandBounds = std::vector<Bounds>;  // One for each operand, omitted ones too.

// For operators that only copy elements. It holds for each float result.
std::optional<Bounds> BoundCopy(const Node& node, const OperandBounds& in);

std::optional<Bounds> BoundElementwise(const Node& node, const OperandBounds& in);
std::optional<Bounds> BoundSoftmax(const Node& node, const OperandBounds& in);

// These need finite operands.
std::optional<Bounds> BoundProduct(const Node& node, const OperandBounds& in);
std::optional<Bounds> BoundReduction(const Node& node, const OperandBounds& in);
std::optional<Bounds> BoundNorm(const Node& node, const OperandBounds& in);

// Adds to `out` what intervals cannot tell: how it stands to its operands, and the tighter bounds that
// follow.
void Relate(const Node& node, const OperandBounds& in, Bounds& out);

// Rows of `length` elements, if that is known, whose Euclidean length is at most `radius`.
Bounds WithinRadius(double radius, std::optional<int64_t> length);

// x * factor and x + term. These keep x's ball.
Bounds Scaled(const Bounds& x, const Bounds& factor);
Bounds Shifted(const Bounds& x, const Bounds& term);

// Partial sums below this cannot overflow float32.
inline constexpr double kSafeInFloat32 = 1e38;
inline constexpr std::string_view kInnerOverflow = "may overflow inside";

// The terms of the sum behind each result of a Reduce operator.
struct ReducedSpan {
  double terms = 1;  // At most.
  bool known = true;
  bool is_last_axis = false;
  bool keeps_lanes = false;
};
struct ReduceAttributes;
ReducedSpan SpanOfReduction(const Node& node, const ReduceAttributes& reduce, const OperandBounds& in);

}  // namespace tensorsan
