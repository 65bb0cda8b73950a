#include "devices/replica.h"

#include <algorithm>
#include <optional>

#include "ops/devices.h"
#include "ops/evaluator.h"
#include "ops/interpreter.h"
#include "runtime/memory_allowance.h"
#include "runtime/step_timer.h"
#include "tensor/cache.h"

namespace tensorsan {
namespace {

// By value id: whether its contents follow from the shapes of the model's inputs, as Plan has it.
using Derived = std::vector<bool>;

std::vector<bool> Lookup(const Derived& derived, const Values& values) {
  std::vector<bool> flags;
  for (const Value* value : values) flags.push_back(value == nullptr || derived[value->id()]);
  return flags;
}

Derived FindDerived(const Graph& graph, const std::vector<bool>& arguments) {
  Derived derived(graph.value_id_limit());
  for (size_t i = 0; i < arguments.size(); ++i) derived[graph.arguments()[i]->id()] = arguments[i];
  for (const Node* node : graph.nodes()) {
    const std::vector<bool> operands = Lookup(derived, node->operands());
    const OpInfo& info = node->op().info();
    const bool follows = info.flow == Flow::kShapeOf || (std::ranges::count(operands, false) == 0 &&
                                                         !info.draws && !node->IsOneOf<If, Loop>());
    const std::vector<bool> results =
        node->As<Launch>() != nullptr
            ? Lookup(FindDerived(node->region(0), operands), node->region(0).outputs())
            : std::vector(node->results().size(), follows);
    for (size_t i = 0; i < results.size(); ++i) derived[node->result(i)->id()] = results[i];
  }
  return derived;
}

// Of a cache, the spare capacity is neither read nor allocated.
Tensor CopyValidPart(const Tensor& tensor, RunContext& context) {
  MemoryAllowance::OfThisThread()->Admit(tensor.byte_size());
  if (tensor.cache() != nullptr) return Dense(tensor);
  Tensor copy = context.results.Uninitialized(tensor.element(), tensor.shape());
  CopyElements(tensor, 0, copy, 0, tensor.size());
  return copy;
}

}  // namespace

Replica::Replica(const Graph& graph, std::vector<Device*> devices, kernels::Isa isa) : graph_(graph) {
  const Derived derived = FindDerived(graph, {});
  for (const Node* node : LiveNodes(graph)) {
    Step& step = steps_.emplace_back(Step{node});
    const auto* launch = node->As<Launch>();
    const auto* transfer = node->As<Transfer>();
    if (launch == nullptr && transfer == nullptr) continue;
    step.device = devices.at(launch != nullptr ? launch->device : transfer->device);
    step.device->Start();
    Target& target = targets_.try_emplace(step.device, isa, Fidelity::kFast).first->second;
    if (launch != nullptr)
      step.plan = std::make_unique<Plan>(node->region(0), target, Lookup(derived, node->operands()));
  }
}

int64_t Replica::threads() const {
  int64_t threads = 0;
  for (const auto& [device, target] : targets_) threads += device->spec().threads;
  return threads;
}

std::vector<Tensor> Replica::Step::Run(const std::vector<Tensor>& operands, RunContext& context) const {
  if (plan != nullptr) return plan->Run(operands, context);
  std::vector<Tensor> results;
  if (device != nullptr) {
    RunTimed(context, *node, "transfer", 0, 0, [&] { results = {CopyValidPart(operands[0], context)}; });
    return results;
  }
  const bool reads_elements = node->op().info().flow != Flow::kShapeOf;
  results = EvaluateNode(*node, reads_elements ? Dense(operands) : operands);
  context.alarms.Listen(node);
  return results;
}

AsyncValues Replica::Schedule(AsyncRun& run, const std::vector<Tensor>& arguments) const {
  for (const auto& [device, target] : targets_) device->Start();
  std::vector<std::optional<AsyncValue>> values(graph_.value_id_limit());
  const auto read = [&](const Values& wanted) {
    AsyncValues found;
    for (const Value* value : wanted)
      found.push_back(value != nullptr ? *values[value->id()] : AsyncValue(Tensor()));
    return found;
  };
  for (size_t i = 0; i < arguments.size(); ++i) values[graph_.arguments()[i]->id()].emplace(arguments[i]);
  for (const Step& step : steps_) {
    const Node& node = *step.node;
    if (const auto* constant = node.As<Constant>()) {
      values[node.result()->id()].emplace(constant->value);
      continue;
    }
    AsyncValues results = run.Add(step.device, read(node.operands()), node.results().size(),
                                  [&step](const std::vector<Tensor>& operands, RunContext& context) {
                                    return step.Run(operands, context);
                                  });
    for (size_t i = 0; i < results.size(); ++i) values[node.result(i)->id()] = std::move(results[i]);
  }
  return read(graph_.outputs());
}

}  // namespace tensorsan
