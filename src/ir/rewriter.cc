#include "ir/rewriter.h"

#include <unordered_set>

#include "ir/inference.h"

namespace tensorsan {
namespace {

Provenance UnitedOrigins(std::vector<Node*> nodes, Node& last) {
  if (nodes.empty()) return last.origins;
  nodes.push_back(&last);
  Provenance origins;
  std::unordered_set<const Origin*> seen;
  for (const Node* node : nodes) {
    for (const OriginPtr& origin : node->origins) {
      if (seen.insert(origin.get()).second) origins.push_back(origin);
    }
  }
  return origins;
}

}  // namespace

Patch::Patch(Graph& graph, Node& root, const std::vector<Node*>& absorbed)
    : Builder(graph, UnitedOrigins(absorbed, root), &root), root_(root) {}

Patch::~Patch() {
  for (auto node = made().rbegin(); node != made().rend(); ++node) {
    if (!(*node)->erased() && (*node)->IsUnused()) graph().Erase(*node);
  }
}

bool Patch::Commit(const Values& replacements) {
  Expect(replacements.size() == root_.results().size(), "a patch does not replace every result");
  for (size_t i = 0; i < replacements.size(); ++i) {
    if (replacements[i]->name.empty()) replacements[i]->name = root_.result(i)->name;
    graph().ReplaceUses(root_.result(i), replacements[i]);
  }
  EraseIfUnused(graph(), &root_);
  return true;
}

void MergeInto(Graph& graph, Node& duplicate, Node& survivor) {
  survivor.origins.insert(survivor.origins.end(), duplicate.origins.begin(), duplicate.origins.end());
  for (size_t i = 0; i < duplicate.results().size(); ++i)
    graph.ReplaceUses(duplicate.result(i), survivor.result(i));
  graph.Erase(&duplicate);
}

void EraseIfUnused(Graph& graph, Node* node) {
  for (std::vector<Node*> pending = {node}; !pending.empty();) {
    node = pending.back();
    pending.pop_back();
    if (node == nullptr || node->erased() || !node->IsUnused()) continue;
    for (const Value* operand : node->operands()) {
      if (operand != nullptr) pending.push_back(operand->producer());
    }
    graph.Erase(node);
  }
}

void ForEachGraph(Graph& graph, const std::function<void(Graph&)>& visit) {
  visit(graph);
  for (const Node* node : graph.nodes()) {
    for (const auto& region : node->regions()) ForEachGraph(*region, visit);
  }
}

bool RewriteEach(Graph& graph, const Rule& rule) {
  bool changed = false;
  bool has_regions = false;
  for (Node* node : graph.nodes()) {
    if (node->erased()) continue;
    has_regions |= !node->regions().empty();
    RefreshTypes(*node);
    changed |= rule(graph, *node);
  }
  if (!has_regions) return changed;
  for (const Node* node : graph.nodes()) {
    for (const auto& region : node->regions()) changed |= RewriteEach(*region, rule);
  }
  return changed;
}

}  // namespace tensorsan
