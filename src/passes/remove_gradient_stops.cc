#include "ir/rewriter.h"
#include "ops/stop_gradient.h"
#include "passes/passes.h"

namespace tensorsan {

void RemoveGradientStops(Graph& graph) {
  RewriteEach(graph, [](Graph& owner, Node& node) {
    return node.As<StopGradient>() != nullptr && Patch(owner, node).Commit(node.operand(0));
  });
}

}  // namespace tensorsan
