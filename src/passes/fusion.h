#pragma once

#include <vector>

#include "ir/graph.h"

namespace tensorsan {

// Replaces `root` by a Fused that holds `group`, whose results nothing else reads, and then the root. Each
// node of the group comes after those that it reads.
void FuseNodes(Graph& graph, Node& root, std::vector<Node*> group);

}  // namespace tensorsan
