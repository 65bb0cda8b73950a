#include "sanitize/execution.h"

#include <algorithm>

#include "ops/evaluator.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

class DeafSink final : public FaultSink {
  void OutOfBounds(const IndexFault& /*fault*/) override {}
  void DivisionByZero(int64_t /*result_element*/) override {}
};

std::vector<Tensor> Attempt(const std::vector<Tensor>& real,
                            FunctionRef<std::vector<Tensor>(FaultSink&)> run) {
  DeafSink sink;
  try {
    std::vector<Tensor> results = run(sink);
    if (std::ranges::equal(results, real, {}, &Tensor::shape, &Tensor::shape)) return results;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
  }
  return {};
}

}  // namespace

std::vector<Tensor> Execution::Rerun(const std::vector<Tensor>& others) const {
  return Attempt(results, [&](FaultSink& sink) { return plan.Run(node, others, sink, context); });
}

std::vector<Tensor> Execution::RerunInFloat64(std::vector<Tensor> others) const {
  for (size_t i = 0; i < others.size(); ++i) {
    if (!others[i] || !IsFloat(others[i].element()) || node.op().info().shape_operands.Contains(i)) continue;
    others[i] = Convert(others[i], ElementType::kF64);
  }
  return Attempt(results, [&](FaultSink& sink) {
    return EvaluateOp(node.op(), others, results.size(), sink, FloatResults::kFloat64);
  });
}

}  // namespace tensorsan
