#include <algorithm>
#include <functional>
#include <memory_resource>
#include <unordered_map>

#include "ir/inference.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

constexpr size_t kLargestMergedConstantBytes = 512;  // Reading every weight would cost more than it saves.
constexpr size_t kMostRivals = 16;  // Nodes that differ only in attributes. The bound keeps the pass linear.

bool MayMerge(const Node& node, size_t largest_constant) {
  const auto* constant = node.As<Constant>();
  return constant != nullptr ? constant->value.byte_size() <= largest_constant
                             : node.regions().empty() && !node.op().info().draws;
}

size_t HashOf(const Node& node) {
  const auto* constant = node.As<Constant>();
  size_t hash =
      std::hash<std::string_view>()(constant != nullptr ? constant->value.bytes() : node.op().name());
  for (const Value* operand : node.operands())
    hash = hash * 1'000'003 + (operand != nullptr ? operand->id() : 0);
  return hash;
}

bool AreTwins(const Node& a, const Node& b) {
  const auto* first = a.As<Constant>();
  const auto* second = b.As<Constant>();
  if (first != nullptr && second != nullptr) return Identical(first->value, second->value);
  return a.operands() == b.operands() && a.results().size() == b.results().size() &&
         Identical(a.op(), b.op());
}

void MergeWithin(Graph& graph, size_t largest_constant) {
  const std::vector<Node*> nodes = graph.nodes();
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_map<size_t, std::pmr::vector<Node*>> seen(nodes.size(), &memory);
  for (Node* node : nodes) {
    RefreshTypes(*node);  // Twins may have had different names for the same unknown size.
    if (!MayMerge(*node, largest_constant)) continue;
    std::pmr::vector<Node*>& rivals = seen[HashOf(*node)];
    const auto twin =
        std::ranges::find_if(rivals, [&](const Node* rival) { return AreTwins(*rival, *node); });
    if (twin != rivals.end()) {
      MergeInto(graph, *node, **twin);
    } else if (rivals.size() < kMostRivals) {
      rivals.push_back(node);
    }
  }
}

}  // namespace

void MergeDuplicates(Graph& graph) {
  ForEachGraph(graph, [](Graph& part) { MergeWithin(part, kLargestMergedConstantBytes); });
}

void MergeDuplicatesForFile(Graph& graph) {
  ForEachGraph(graph, [](Graph& part) { MergeWithin(part, SIZE_MAX); });
}

}  // namespace tensorsan
