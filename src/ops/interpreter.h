#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "ops/control_flow.h"
#include "ops/devices.h"
#include "ops/draw_scope.h"

// The meaning of a graph and of control flow, written once for the reference evaluator, the runtime and the
// sanitizer. Each brings a Machine, whose Datum is a tensor and whatever else it carries along:
//
//   std::vector<Datum> RunOp(const Node&, const std::vector<Datum>& operands);       a node without regions
//   std::vector<Datum> RunRegion(const Node&, size_t region, std::vector<Datum>);
//   Datum Wrap(Tensor);
//   const Tensor& Unwrap(const Datum&);
//   Datum Stack(const Node& loop, size_t result, const std::vector<Datum>& rows);
//   void Steered(const std::vector<Datum>& conditions, std::vector<Datum>& results);  they chose the results
//   void Finished(const Node&, const std::vector<Datum>& operands, std::vector<Datum>& results);  optional
namespace tensorsan {

// A Loop's stacked result. Throws a kShape error if the rows differ in shape.
Tensor StackRows(const Node& loop, size_t result, const std::vector<Tensor>& rows);

// The one element of a condition or a trip count.
int64_t ReadControlScalar(const Node& node, const Tensor& tensor);

// The base of a machine that carries plain tensors.
struct TensorMachine {
  using Datum = Tensor;
  static Tensor Wrap(Tensor tensor) { return tensor; }
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter)
  static const Tensor& Unwrap(const Tensor& tensor) { return tensor; }
  static Tensor Stack(const Node& loop, size_t result, const std::vector<Tensor>& rows) {
    return StackRows(loop, result, rows);
  }
  static void Steered(const std::vector<Tensor>& /*conditions*/, std::vector<Tensor>& /*results*/) {}
};

template <typename Machine, typename Data = std::vector<typename Machine::Datum>>
Data RunWithCaptures(Machine& machine, const Node& node, size_t region, const Data& operands,
                     Data arguments = {}) {
  const auto first = operands.begin() + node.FirstCapture(region);
  arguments.insert(arguments.end(), first, first + node.region(region).capture_count());
  return machine.RunRegion(node, region, std::move(arguments));
}

template <typename Machine, typename Data = std::vector<typename Machine::Datum>>
Data RunLoop(Machine& machine, const Node& node, const Data& operands) {
  const size_t carried = Loop::CarriedCount(node);
  const auto read = [&](const auto& datum) { return ReadControlScalar(node, machine.Unwrap(datum)); };
  const int64_t trips = node.operand(0) != nullptr ? read(operands[0]) : INT64_MAX;
  bool going = node.operand(1) == nullptr || read(operands[1]) != 0;
  Data conditions(operands.begin(), operands.begin() + 2);
  Data state(operands.begin() + 2, operands.begin() + 2 + carried);
  std::vector<Data> stacks(node.results().size() - carried);
  for (int64_t trip = 0; trip < trips && going; ++trip) {
    const DrawScope draws(trip);
    state.insert(state.begin(), {machine.Wrap(Tensor::Scalar(trip)), machine.Wrap(Tensor::Scalar(true))});
    Data yielded = RunWithCaptures(machine, node, 0, operands, std::move(state));
    going = read(yielded[0]) != 0;
    conditions[1] = yielded[0];
    machine.Steered(conditions, yielded);
    state.assign(yielded.begin() + 1, yielded.begin() + 1 + carried);
    for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(std::move(yielded[1 + carried + i]));
  }
  for (size_t i = 0; i < stacks.size(); ++i) state.push_back(machine.Stack(node, carried + i, stacks[i]));
  machine.Steered(conditions, state);
  return state;
}

template <typename Machine, typename Data = std::vector<typename Machine::Datum>>
Data RunNode(Machine& machine, const Node& node, const Data& operands) {
  if (node.regions().empty()) return machine.RunOp(node, operands);
  if (node.As<Loop>() != nullptr) return RunLoop(machine, node, operands);
  // What else a machine carries cannot be cut into rows, so it takes the batch whole.
  if constexpr (std::is_same_v<typename Machine::Datum, Tensor>) {
    if (const auto* replicate = node.As<Replicate>())  // NOLINTNEXTLINE(performance-unnecessary-value-param)
      return replicate->Run(operands, [&](Data part) { return machine.RunRegion(node, 0, std::move(part)); });
  }
  if (node.IsOneOf<Fused, Launch, Replicate>()) return RunWithCaptures(machine, node, 0, operands);
  const bool taken = ReadControlScalar(node, machine.Unwrap(operands[0])) != 0;
  Data results = RunWithCaptures(machine, node, taken ? 0 : 1, operands);
  machine.Steered({operands[0]}, results);
  return results;
}

// The nodes that the outputs depend on, in order.
std::vector<const Node*> LiveNodes(const Graph& graph);

// Runs the live nodes in order, and drops each value after its last use.
template <typename Machine, typename Data = std::vector<typename Machine::Datum>>
Data Interpret(Machine& machine, const Graph& graph, Data arguments) {
  const std::vector<const Node*> nodes = LiveNodes(graph);
  std::vector<size_t> reads_left(graph.value_id_limit());
  for (const Node* node : nodes) {
    for (const Value* operand : node->operands()) {
      if (operand != nullptr) ++reads_left[operand->id()];
    }
  }
  for (const Value* output : graph.outputs()) ++reads_left[output->id()];

  Data slots(graph.value_id_limit());
  const auto store = [&](const Values& values, Data data) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (reads_left[values[i]->id()] > 0) slots[values[i]->id()] = std::move(data[i]);
    }
  };
  const auto load = [&](const Values& values) {
    Data data(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] == nullptr) continue;
      auto& slot = slots[values[i]->id()];
      data[i] = --reads_left[values[i]->id()] == 0 ? std::exchange(slot, {}) : slot;
    }
    return data;
  };
  store(graph.arguments(), std::move(arguments));
  for (const Node* node : nodes) {
    const Data operands = load(node->operands());
    Data results = RunNode(machine, *node, operands);
    if constexpr (requires { &Machine::Finished; }) machine.Finished(*node, operands, results);
    store(node->results(), std::move(results));
  }
  return load(graph.outputs());
}

}  // namespace tensorsan
