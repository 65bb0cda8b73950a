#include "devices/workload.h"

#include <algorithm>

#include "compile/sizes.h"
#include "ir/inference.h"
#include "ops/control_flow.h"
#include "ops/interpreter.h"
#include "ops/rounding.h"

namespace tensorsan {
namespace {

using Role = Workload::Role;

constexpr int kLongestConversion = 2;  // In nodes after a constant. It bounds the work that places repeat.
constexpr double kMostBytes = 0x1p60;

bool HasControlFlow(const Node& node) { return !node.regions().empty() && node.As<Fused>() == nullptr; }

bool GivesAnOutput(const Node& node) {
  return std::ranges::any_of(node.results(), [](const Value* result) {
    return std::ranges::any_of(result->uses(), [](const Use& use) { return !use.user->op(); });
  });
}

std::vector<Role> FindRoles(const Graph& graph) {
  std::vector<Role> roles(graph.node_id_limit(), Role::kDead);
  std::vector<int> depths(graph.node_id_limit());
  const auto comes_from = [&](const Value* value, Role role) {
    return value->producer() != nullptr && roles[value->producer()->id()] == role;
  };
  for (const Node* node : LiveNodes(graph)) {
    const bool is_plain = !HasControlFlow(*node) && !node->op().info().draws;
    bool of_weights = is_plain;
    // A gauge is read by a kernel, which the host does not run.
    bool of_shapes = is_plain && node->As<RoundTo>() == nullptr &&
                     std::ranges::all_of(node->results(), IsShortList, &Value::type);
    bool reads_a_shape = false;
    int& depth = depths[node->id()];
    for (const Value* operand : node->operands()) {
      if (operand == nullptr) continue;
      const bool is_weight = comes_from(operand, Role::kWeight);
      const bool is_shape = comes_from(operand, Role::kShape);
      if (is_weight) depth = std::max(depth, depths[operand->producer()->id()] + 1);
      of_weights &= is_weight;
      of_shapes &= is_shape || (operand->ProducerIf<Constant>() != nullptr && IsShortList(operand->type));
      reads_a_shape |= is_shape;
    }
    Role& role = roles[node->id()];
    if (node->op().info().flow == Flow::kShapeOf || (of_shapes && reads_a_shape)) {
      role = Role::kShape;
    } else if (node->As<Constant>() != nullptr ||
               (of_weights && depth <= kLongestConversion && !GivesAnOutput(*node))) {
      role = Role::kWeight;
    } else {
      role = Role::kTask;
    }
  }
  return roles;
}

// A fitted model, such as a forest, holds its weights in lists.
int64_t ListBytes(const AttributeValue& value) {
  if (const auto* floats = std::get_if<std::vector<float>>(&value)) return std::span(*floats).size_bytes();
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&value))
    return std::span(*integers).size_bytes();
  return 0;
}

void AddOwnWeights(const Node& node, WeightSizes& weights) {
  constexpr int64_t kLeastListBytes = 1024;
  int64_t list_bytes = 0;
  for (const Attribute& attribute : node.op().attributes()) {
    list_bytes += ListBytes(attribute.value);
    if (const auto* tensor = std::get_if<Tensor>(&attribute.value))
      weights[tensor->stored_data()] = static_cast<int64_t>(tensor->byte_size());
  }
  if (list_bytes >= kLeastListBytes) weights[&node] = list_bytes;
  for (const auto& region : node.regions()) {
    for (const Node* inner : region->nodes()) AddOwnWeights(*inner, weights);
  }
}

void AddWeights(const Node& node, const std::vector<Role>& roles, WeightSizes& weights) {
  AddOwnWeights(node, weights);
  for (const Value* operand : node.operands()) {
    const Node* producer = operand != nullptr ? operand->producer() : nullptr;
    if (producer != nullptr && roles[producer->id()] == Role::kWeight) AddWeights(*producer, roles, weights);
  }
}

// A copy whose nodes correspond to the graph's, in order, with the types that follow from the assumed sizes.
std::unique_ptr<Graph> WithAssumedSizes(const Graph& graph, int64_t assumed_size) {
  std::unique_ptr<Graph> sized = graph.Clone();
  std::map<std::string, int64_t, std::less<>> named;
  for (Value* argument : sized->arguments()) {
    for (int64_t axis = 0; argument->type.shape && axis < argument->type.rank(); ++axis) {
      Dim& size = (*argument->type.shape)[axis];
      if (size.is_constant()) continue;
      const int64_t assumed = axis == 0 ? 1 : assumed_size;
      size = size.symbol() ? named.try_emplace(std::string(*size.symbol()), assumed).first->second : assumed;
    }
  }
  InferTypes(*sized);
  return sized;
}

// A size that is still unknown counts as 1.
double BytesOf(const Value* value) {
  if (value == nullptr || !value->type || !value->type.shape) return 0;
  double bytes = ByteWidth(value->type.element);
  for (const Dim& size : value->type.dims())
    bytes = std::min(bytes * static_cast<double>(size.is_constant() ? size.constant() : 1), kMostBytes);
  return bytes;
}

// Of one trip, and of all branches.
double FlopsOf(const Node& node) {
  double flops = 0;
  for (const auto& region : node.regions()) {
    for (const Node* inner : region->nodes()) flops += FlopsOf(*inner);
  }
  const auto is_sized = [](const Value* value) {
    return value == nullptr || (value->type && value->type.StaticShape() && BytesOf(value) < kMostBytes);
  };
  if (!node.regions().empty() || !std::ranges::all_of(node.operands(), is_sized) ||
      !std::ranges::all_of(node.results(), is_sized))
    return flops;
  return node.op().Flops(TypesOf(node.operands()), node.result()->type);
}

}  // namespace

int64_t BytesOf(const WeightSizes& weights) {
  int64_t total = 0;
  for (const auto& [address, bytes] : weights) total += bytes;
  return total;
}

Workload::Workload(const Graph& graph, int64_t assumed_size) : roles(FindRoles(graph)) {
  const std::unique_ptr<Graph> sized = WithAssumedSizes(graph, assumed_size);
  const std::vector<Node*> nodes = graph.nodes();
  const std::vector<Node*> twins = sized->nodes();
  std::vector<size_t> task_of(graph.node_id_limit());
  std::vector<size_t> reads(graph.value_id_limit());
  std::vector<double> held(graph.value_id_limit());
  double alive = 0;
  WeightSizes all;
  for (size_t position = 0; position < nodes.size(); ++position) {
    const Node& node = *nodes[position];
    const Node& twin = *twins[position];
    if (RoleOf(node) == Role::kTask) {
      task_of[node.id()] = tasks.size();
      Task& task = tasks.emplace_back(Task{.node = &node, .flops = FlopsOf(twin)});
      AddWeights(node, roles, task.weights);
      all.insert(task.weights.begin(), task.weights.end());
      for (size_t i = 0; i < node.operands().size(); ++i) {
        const Node* producer = node.operand(i) != nullptr ? node.operand(i)->producer() : nullptr;
        if (producer != nullptr && RoleOf(*producer) == Role::kTask)
          task.inputs.push_back({task_of[producer->id()], BytesOf(twin.operand(i))});
      }
      for (size_t i = 0; i < node.results().size(); ++i) {
        if (!node.result(i)->uses().empty()) alive += held[node.result(i)->id()] = BytesOf(twin.result(i));
      }
      // A view takes over its operand's memory.
      if (node.op().info().flow != Flow::kView)
        task.working_bytes = static_cast<int64_t>(std::clamp(alive, 0.0, kMostBytes));
      working_bytes = std::max(working_bytes, task.working_bytes);
    }
    for (const Value* operand : node.operands()) {
      if (operand != nullptr && ++reads[operand->id()] == operand->uses().size())
        alive -= held[operand->id()];
    }
  }
  weight_bytes = BytesOf(all);
}

}  // namespace tensorsan
