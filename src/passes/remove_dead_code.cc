#include "passes/passes.h"

namespace tensorsan {

void RemoveDeadCode(Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if ((*node)->IsUnused()) {
      graph.Erase(*node);
      continue;
    }
    for (const auto& region : (*node)->regions()) RemoveDeadCode(*region);
    (*node)->RemoveUnusedCaptures();
  }
}

}  // namespace tensorsan
