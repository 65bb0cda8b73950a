#include "ops/evaluator.h"

#include "ops/interpreter.h"

namespace tensorsan {
namespace {

struct ReferenceMachine : TensorMachine {
  static std::vector<Tensor> RunOp(const Node& node, const std::vector<Tensor>& operands) {
    try {
      return EvaluateOp(node.op(), operands, node.results().size());
    } catch (const Error& error) {
      throw error.Within(Describe(node));
    }
  }

  std::vector<Tensor> RunRegion(const Node& node, size_t region, std::vector<Tensor> arguments) {
    return Interpret(*this, node.region(region), std::move(arguments));
  }
};

}  // namespace

FaultSink& IgnoringSink() {
  struct Sink final : FaultSink {
    void OutOfBounds(const IndexFault& /*fault*/) override {}
    void DivisionByZero(int64_t /*result_element*/) override {}
  };
  static Sink sink;
  return sink;
}

std::vector<TensorType> InferStatic(const Op& op, Types operands, size_t result_count) {
  std::vector<TensorType> types(result_count);
  op.Infer(operands, types);
  for (const TensorType& type : types) {
    const std::optional<Shape> shape = type.StaticShape();
    // Arithmetic on known sizes loses track of them only by overflowing.
    if (!shape) Fail(ErrorKind::kLimit, "the result is too large for any memory");
    ElementCount(*shape);
  }
  return types;
}

std::vector<Tensor> EvaluateOp(const Op& op, Tensors operands, size_t result_count, FaultSink& faults,
                               FloatResults floats) {
  if (const auto* constant = op.As<Constant>()) return {constant->value};
  std::vector<TensorType> operand_types;
  operand_types.reserve(operands.size());
  for (const Tensor& operand : operands) operand_types.push_back(TensorType::OfConstant(operand));
  const std::vector<TensorType> types = InferStatic(op, operand_types, result_count);
  if (op.info().flow == Flow::kView) return {operands[0].Reshaped(*types[0].StaticShape())};
  if (op.info().flow == Flow::kShapeOf) return {types[0].KnownValue()};

  std::vector<Tensor> results;
  for (const TensorType& type : types) {
    const bool widen = floats == FloatResults::kFloat64 && IsFloat(type.element);
    results.push_back(Tensor::Zeros(widen ? ElementType::kF64 : type.element, *type.StaticShape()));
  }
  op.Evaluate(operands, results, faults);
  return results;
}

std::vector<Tensor> EvaluateNode(const Node& node, const std::vector<Tensor>& operands) {
  ReferenceMachine machine;
  return RunNode(machine, node, operands);
}

std::vector<Tensor> EvaluateGraph(const Graph& graph, std::vector<Tensor> arguments) {
  ReferenceMachine machine;
  return Interpret(machine, graph, std::move(arguments));
}

}  // namespace tensorsan
