#include "formats/onnx/order.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"

namespace tensorsan::onnx {
namespace {

// Maps a value to the position of the node that makes it, or to one of these.
using Definitions = std::unordered_map<std::string_view, int64_t>;
constexpr int64_t kInput = -1;
constexpr int64_t kInitializer = -2;
constexpr int64_t kOutside = -3;

using Dependencies = std::vector<std::vector<int64_t>>;

Definitions FindDefinitions(const GraphProto& graph) {
  Definitions definitions;
  definitions.reserve(graph.nodes.size() + graph.initializers.size());
  const auto describe = [&](int64_t definer) -> std::string {
    return definer >= 0 ? Describe(graph.nodes[definer]) : definer == kInput ? "an input" : "an initializer";
  };
  const auto define = [&](std::string_view name, int64_t definer) {
    const auto [entry, fresh] = definitions.emplace(name, definer);
    const bool is_default = entry->second == kInput && definer == kInitializer;
    if (!fresh && !is_default) {
      Fail(ErrorKind::kInvalid, "the value {} is defined twice: by {}, and again by {}", Quoted(name),
           describe(entry->second), describe(definer));
    }
    entry->second = definer;
  };
  for (const ValueInfoProto& input : graph.inputs) define(input.name, kInput);
  for (const TensorRef& initializer : graph.initializers) define(initializer.name, kInitializer);
  for (int64_t i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string_view output : graph.nodes[i].outputs) {
      if (!output.empty()) define(output, i);
    }
  }
  return definitions;
}

struct Visit {
  int64_t node = 0;
  size_t next_dependency = 0;
};

[[noreturn]] void FailOnCycle(const GraphProto& graph, const std::vector<Visit>& path, int64_t start) {
  constexpr size_t kMostNamed = 6;
  std::vector<std::string> names;
  for (auto visit = std::ranges::find(path, start, &Visit::node); visit != path.end(); ++visit) {
    names.push_back(names.size() < kMostNamed ? Quoted(NameOf(graph.nodes[visit->node])) : "...");
    if (names.size() > kMostNamed) break;
  }
  names.push_back(names.front());
  Fail(ErrorKind::kInvalid, "the graph has a cycle, in which each node needs the next: {}",
       Join(names, " -> "));
}

std::vector<int64_t> DepthFirstOrder(const GraphProto& graph, const Dependencies& dependencies) {
  enum class State : uint8_t { kNew, kOnPath, kDone };
  std::vector<State> states(dependencies.size(), State::kNew);
  std::vector<int64_t> order;
  std::vector<Visit> path;
  const auto enter = [&](int64_t node) {
    if (states[node] == State::kOnPath) FailOnCycle(graph, path, node);
    if (states[node] == State::kDone) return;
    states[node] = State::kOnPath;
    path.push_back({node});
  };
  for (int64_t root = 0; root < std::ssize(dependencies); ++root) {
    enter(root);
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (next < dependencies[node].size()) {
        enter(dependencies[node][next++]);
        continue;
      }
      states[node] = State::kDone;
      order.push_back(node);
      path.pop_back();
    }
  }
  return order;
}

}  // namespace

Names SortNodes(GraphProto& graph) {
  Definitions definitions = FindDefinitions(graph);
  Names outside;
  const auto definer_of = [&](std::string_view name) {
    const auto [entry, fresh] = definitions.try_emplace(name, kOutside);
    if (fresh) outside.push_back(name);
    return entry->second;
  };
  Dependencies dependencies(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const auto depend_on = [&](const Names& names) {
      for (const std::string_view name : names) {
        if (const int64_t definer = definer_of(name); definer >= 0) dependencies[i].push_back(definer);
      }
    };
    depend_on(graph.nodes[i].inputs);
    for (const AttributeProto& attribute : graph.nodes[i].attributes) {
      if (attribute.graph) depend_on(SortNodes(*attribute.graph));
    }
  }
  for (const ValueInfoProto& output : graph.outputs) definer_of(output.name);

  const std::vector<int64_t> order = DepthFirstOrder(graph, dependencies);
  if (!std::ranges::is_sorted(order)) {
    std::vector<NodeProto> sorted;
    sorted.reserve(order.size());
    for (const int64_t position : order) sorted.push_back(std::move(graph.nodes[position]));
    graph.nodes = std::move(sorted);
  }
  return outside;
}

}  // namespace tensorsan::onnx
