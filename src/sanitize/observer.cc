#include "sanitize/observer.h"

#include "ops/interpreter.h"

namespace tensorsan {
namespace {

struct ObservedMachine : TensorMachine {
  const Observer& observer;
  ExactPlan& plan;
  RunContext& context;
  int depth = 0;

  std::vector<Tensor> RunOp(const Node& node, const std::vector<Tensor>& operands) {
    try {
      return plan.Run(node, operands, StoppingSink(), context);
    } catch (const Error& error) {
      throw error.Within(Describe(node));
    }
  }

  std::vector<Tensor> RunRegion(const Node& node, size_t region, std::vector<Tensor> arguments) {
    ++depth;
    std::vector<Tensor> results = Interpret(*this, node.region(region), std::move(arguments));
    --depth;
    return results;
  }

  void Finished(const Node& node, const std::vector<Tensor>& operands, std::vector<Tensor>& results) const {
    observer(node, depth, operands, results);
  }
};

}  // namespace

std::vector<Tensor> Observe(const Model& model, std::vector<Tensor> inputs, const Observer& observer,
                            ExactPlan& plan, RunContext& context) {
  ObservedMachine machine{{}, observer, plan, context};
  return Interpret(machine, *model.graph, WithDefaults(model, std::move(inputs)));
}

std::vector<Tensor> WithDefaults(const Model& model, std::vector<Tensor> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) inputs[i] = model.inputs[i].default_value;
  }
  return inputs;
}

}  // namespace tensorsan
