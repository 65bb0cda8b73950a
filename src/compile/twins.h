#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace tensorsan {

// Twins do the same thing with different operands and weights, as the layers of a transformer do, so a
// binding works out the shapes and the kernel of only one. They have the same operator and the same small
// constants, and their large constants have the same shapes. For each node, this gives a number that it
// shares with its twins.
std::vector<std::optional<size_t>> FindTwins(const std::vector<const Node*>& nodes);

}  // namespace tensorsan
