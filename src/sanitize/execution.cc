#include "sanitize/execution.h"

#include <algorithm>

#include "ops/evaluator.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

std::vector<Tensor> TryRunning(const std::vector<Tensor>& real, FunctionRef<std::vector<Tensor>()> run) {
  try {
    std::vector<Tensor> results = run();
    if (std::ranges::equal(results, real, {}, &Tensor::shape, &Tensor::shape)) return results;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal || error.kind() == ErrorKind::kCancelled) throw;
  }
  return {};
}

}  // namespace

std::vector<Tensor> Execution::Rerun(const std::vector<Tensor>& others) const {
  return TryRunning(results, [&] { return plan.Run(node, others, IgnoringSink(), context); });
}

std::vector<Tensor> Execution::RerunInFloat64(std::vector<Tensor> others) const {
  for (size_t i = 0; i < others.size(); ++i) {
    if (!others[i] || !IsFloat(others[i].element()) || node.op().info().shape_operands.Contains(i)) continue;
    others[i] = Convert(others[i], ElementType::kF64);
  }
  return TryRunning(results, [&] {
    return EvaluateOp(node.op(), others, results.size(), IgnoringSink(), FloatResults::kFloat64);
  });
}

}  // namespace tensorsan
