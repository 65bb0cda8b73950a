#include "session/shape_trace.h"

#include <algorithm>

#include "ir/inference.h"
#include "ops/evaluator.h"
#include "ops/indexing.h"
#include "ops/interpreter.h"

namespace tensorsan {
namespace {

// Enough for the positions of a sequence, and too little to take time.
constexpr int64_t kMostEvaluated = 8192;

bool IsStatic(const Value* value) { return value == nullptr || (value->type && value->type.StaticShape()); }

bool IsSmall(const Value* value) { return ElementCount(*value->type.StaticShape()) <= kMostEvaluated; }

// Sizes and positions also pass through operators whose shape rules do not follow contents.
void EvaluateIfSmall(const Node& node) {
  std::vector<Tensor> operands;
  for (const Value* operand : node.operands()) {
    if (operand != nullptr && !IsSmall(operand)) return;
    operands.push_back(operand != nullptr ? operand->type.KnownValue() : Tensor());
    if (operand != nullptr && !operands.back()) return;
  }
  if (!std::ranges::all_of(node.results(), IsSmall)) return;
  const std::vector<Tensor> results = EvaluateOp(node.op(), operands, node.results().size());
  for (size_t i = 0; i < results.size(); ++i) node.result(i)->type = TensorType::OfConstant(results[i]);
}

// A sequence can be longer than its table of positions.
void RequireKnownIndicesInside(const Node& node, const Gather& gather) {
  const Tensor indices = node.operand(1)->type.KnownValue();
  if (!indices) return;
  const int64_t extent = node.operand(0)->type.dim(gather.axis).constant();
  for (const int64_t index : indices.Integers()) {
    Require(index >= -extent && index < extent, "an index is out of bounds");
  }
}

// A mask can be shorter than the cache and the new tokens together.
void RequireKnownTuplesInside(const Node& node, const GatherND& gather) {
  const Tensor& tuples = node.operand(1)->type.constant;
  for (int64_t i = 0; tuples && i < tuples.size(); ++i) {
    const int64_t extent =
        node.operand(0)->type.dim(gather.batch_dims + i % tuples.shape().back()).constant();
    Require(tuples.IntegerAt(i) >= -extent && tuples.IntegerAt(i) < extent, "an index is out of bounds");
  }
}

void TraceOp(const Node& node, ShapeTrace& trace) {
  std::vector<TensorType> types = ApplyShapeRule(node);
  for (size_t i = 0; i < types.size(); ++i) node.result(i)->type = std::move(types[i]);
  if (!std::ranges::all_of(node.operands(), IsStatic) || !std::ranges::all_of(node.results(), IsStatic)) {
    trace.flops_complete = false;
    return;
  }
  trace.flops += node.op().Flops(TypesOf(node.operands()), node.result()->type);
  if (const auto* gather = node.As<Gather>()) RequireKnownIndicesInside(node, *gather);
  if (const auto* gather = node.As<GatherND>()) RequireKnownTuplesInside(node, *gather);
  if (!node.result()->type.constant && !node.op().info().draws) EvaluateIfSmall(node);
}

void TraceGraph(const Graph& graph, std::span<const TensorType> arguments, ShapeTrace& trace);

void TraceControlFlow(Node& node, ShapeTrace& trace) {
  const Tensor condition = node.As<If>() != nullptr ? node.operand(0)->type.KnownValue() : Tensor();
  if (!condition) {
    trace.flops_complete = false;
    return InferTypes(node);
  }
  const size_t taken = ReadControlScalar(node, condition) != 0 ? 0 : 1;
  const Graph& branch = node.region(taken);
  const std::vector<TensorType> operands = TypesOf(node.operands());
  TraceGraph(branch, std::span(operands).subspan(node.FirstCapture(taken), branch.capture_count()), trace);
  for (size_t i = 0; i < node.results().size(); ++i) node.result(i)->type = branch.outputs()[i]->type;
}

void TraceGraph(const Graph& graph, std::span<const TensorType> arguments, ShapeTrace& trace) {
  for (size_t i = 0; i < arguments.size(); ++i) graph.arguments()[i]->type = arguments[i];
  for (const Node* node : LiveNodes(graph)) {
    if (node->regions().empty()) {
      TraceOp(*node, trace);
    } else {
      TraceControlFlow(*node->result()->producer(), trace);
    }
    ++trace.nodes_passed;
  }
}

}  // namespace

ShapeTrace TraceShapes(Graph& graph, const std::vector<TensorType>& arguments) {
  ShapeTrace trace;
  try {
    TraceGraph(graph, arguments, trace);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    trace.fits = trace.flops_complete = false;
  }
  return trace;
}

}  // namespace tensorsan
