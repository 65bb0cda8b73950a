#include "compile/program.h"

#include "base/float_flags.h"
#include "passes/pipeline.h"

namespace tensorsan {
namespace {

int Lower(Graph& graph, Fidelity fidelity) {
  return FaultFlagsOf(
      [&] { RunPipeline(graph, fidelity == Fidelity::kExact ? Need::kRequired : Need::kOptional); });
}

}  // namespace

Program::Program(std::unique_ptr<Graph> graph, kernels::Isa isa, Fidelity fidelity)
    : graph_(std::move(graph)),
      folded_fault_flags_(Lower(*graph_, fidelity)),
      target_(isa, fidelity),
      plan_(*graph_, target_) {}

std::vector<Tensor> Program::Run(const std::vector<Tensor>& arguments, RunContext& context) const {
  context.alarms.Add(nullptr, folded_fault_flags_);
  return plan_.Run(arguments, context);
}

}  // namespace tensorsan
