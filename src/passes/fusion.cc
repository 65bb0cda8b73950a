#include "passes/fusion.h"

#include <unordered_map>

#include "ir/rewriter.h"
#include "ops/control_flow.h"

namespace tensorsan {

void FuseNodes(Graph& graph, Node& root, std::vector<Node*> group) {
  Patch patch(graph, root, group);
  group.push_back(&root);
  Regions regions;
  Graph& region = *regions.emplace_back(std::make_unique<Graph>());
  Values captured;
  std::unordered_map<const Value*, Value*> inner = {{nullptr, nullptr}};
  for (const Node* node : group) {
    Values operands;
    for (Value* operand : node->operands()) {
      if (!inner.contains(operand)) {
        inner[operand] = region.AddCapture(operand->name, operand->type);
        captured.push_back(operand);
      }
      operands.push_back(inner[operand]);
    }
    inner[node->result()] = region.InsertCopy(nullptr, *node, operands)->result();
  }
  region.SetOutputs({inner[root.result()]});
  Value* result = patch.MakeNode(Fused{}, captured, 1, std::move(regions))->result();
  result->type = root.result()->type;  // Later nodes know its unknown sizes by these names.
  patch.Commit(result);
}

}  // namespace tensorsan
