#pragma once

#include "ir/graph.h"

namespace tensorsan {

// Whether the type is a float's, or is not known.
bool MayBeFloat(const TensorType& type);

// By value id: whether a small change of the `sources` may change the value. A quantiser's codes count as
// changing, since gradients pass straight through it.
std::vector<bool> ActiveValues(const Graph& graph, const Values& sources);

// Likewise for a region of `node`, given which of the node's operands are active.
std::vector<bool> ActiveInRegion(const Node& node, size_t region, const std::vector<bool>& operands);

// By position: whether the operand is active, and is more than an index or a size to the node.
std::vector<bool> ActiveOperands(const Node& node, const std::vector<bool>& active);

}  // namespace tensorsan
