#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ir/graph.h"

namespace tensorsan {

// The axis of a result whose positions each read only their own position along `axis` of an operand, provided
// that the two axes have one size. Nothing if the node mixes or moves those positions, or if that is not
// known. The result and all operands must be ranked. Views are not covered.
std::optional<int64_t> CarriedAxis(const Node& node, size_t operand, int64_t axis, size_t result);

}  // namespace tensorsan
