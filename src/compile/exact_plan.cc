#include "compile/exact_plan.h"

#include "ir/builder.h"
#include "ops/evaluator.h"
#include "ops/guard.h"

namespace tensorsan {
namespace {

bool IsStoredWeight(const Node& node, size_t position, const Tensor& tensor) {
  const Tensor& stored = node.operand(position)->type.constant;
  return stored && stored.stored_data() == tensor.stored_data() && stored.shape() == tensor.shape();
}

// Copies are exact on either path, and only the reference can report an index, a divisor or a broken
// rule, and go on.
bool NeedsTunedKernel(const Node& node, const std::vector<Tensor>& operands) {
  if (node.As<Guard>() != nullptr) return false;
  const OpInfo& info = node.op().info();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (info.index_operands.Contains(i)) return false;
  }
  const bool computes = info.flow == Flow::kMix || info.flow == Flow::kElementwise;
  return computes && !operands.empty() && operands[0] && IsFloat(operands[0].element());
}

}  // namespace

std::vector<Tensor> ExactPlan::Run(const Node& node, const std::vector<Tensor>& operands, FaultSink& faults,
                                   RunContext& context) {
  if (!NeedsTunedKernel(node, operands))
    return EvaluateOp(node.op(), operands, node.results().size(), faults);

  // An error must speak of the user's node and layout, not of what it is lowered to.
  std::vector<TensorType> types;
  for (const Tensor& operand : operands) types.push_back(TensorType::OfConstant(operand));
  InferStatic(node.op(), types, node.results().size());

  std::vector<Tensor> arguments;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i] && !IsStoredWeight(node, i, operands[i])) arguments.push_back(operands[i]);
  }
  context.alarms.Take();
  std::vector<Tensor> results = ProgramFor(node, operands).Run(arguments, context);
  RaiseFaultFlags(context.alarms.TakeFlags());
  return results;
}

const Program& ExactPlan::ProgramFor(const Node& node, const std::vector<Tensor>& operands) {
  Signature signature;
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool fixed = !operands[i] || IsStoredWeight(node, i, operands[i]);
    signature.push_back(static_cast<int64_t>(operands[i].element()));
    signature.push_back(fixed ? -1 : operands[i].rank());
  }
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Program>& program = programs_[{&node, signature}];
  if (program != nullptr) return *program;

  auto graph = std::make_unique<Graph>();
  Builder builder(*graph, node.origins);
  Values values;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i]) {
      values.push_back(nullptr);
    } else if (IsStoredWeight(node, i, operands[i])) {
      values.push_back(builder.MakeConstant(operands[i]));
    } else {
      Dims dims(operands[i].rank());
      for (Dim& dim : dims) dim = Dim::Unknown();
      values.push_back(graph->AddArgument({}, {operands[i].element(), dims}));
    }
  }
  graph->SetOutputs(builder.MakeNode(node.op(), values, node.results().size())->results());
  program = std::make_unique<Program>(std::move(graph), isa_, Fidelity::kExact);
  return *program;
}

}  // namespace tensorsan
