#include "session/shape_trace.h"

#include <algorithm>
#include <optional>

#include "ir/inference.h"
#include "ops/evaluator.h"
#include "ops/indexing.h"
#include "ops/interpreter.h"

namespace tensorsan {
namespace {

// Enough for the positions of a sequence, and too little to take time.
constexpr int64_t kMostEvaluated = 8192;
// Enough for every pair of positions, which masks and relative attention look up.
constexpr int64_t kMostEvaluatedForIndices = int64_t{1} << 18;

bool IsStatic(const Value* value) { return value == nullptr || (value->type && value->type.StaticShape()); }

int64_t SizeOf(const Value* value) { return value != nullptr ? ElementCount(*value->type.StaticShape()) : 0; }

// The axes of a table that a node's indices address, in turn.
struct IndexedAxes {
  int64_t first = 0;
  bool by_tuples = false;  // The indices' last axis says how many there are.
};

std::optional<IndexedAxes> IndexedAxesOf(const Node& node) {
  if (const auto* op = node.As<Gather>()) return IndexedAxes{op->axis};
  if (const auto* op = node.As<GatherElements>()) return IndexedAxes{op->axis};
  if (const auto* op = node.As<ScatterElements>()) return IndexedAxes{op->axis};
  if (const auto* op = node.As<GatherND>()) return IndexedAxes{op->batch_dims, true};
  if (node.As<ScatterND>() != nullptr) return IndexedAxes{0, true};
  return std::nullopt;
}

// By node id: whether indices are computed from a node's elements.
std::vector<bool> FindIndexSources(const Graph& graph, const std::vector<const Node*>& nodes) {
  std::vector<bool> sources(graph.node_id_limit());
  const auto mark = [&](const Value* value) {
    if (value != nullptr && value->producer() != nullptr) sources[value->producer()->id()] = true;
  };
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (IndexedAxesOf(**node)) mark((*node)->operand(1));
    if (sources[(*node)->id()] && (*node)->op().info().flow != Flow::kShapeOf)
      std::ranges::for_each((*node)->operands(), mark);
  }
  return sources;
}

// Sizes and positions also pass through operators whose shape rules do not follow contents.
void EvaluateIfSmall(const Node& node, bool feeds_indices, ShapeTrace& trace) {
  int64_t largest = 0;
  for (const Value* operand : node.operands()) largest = std::max(largest, SizeOf(operand));
  for (const Value* result : node.results()) largest = std::max(largest, SizeOf(result));
  if (largest > kMostEvaluated && !feeds_indices) return;
  std::vector<Tensor> operands;
  for (const Value* operand : node.operands()) {
    operands.push_back(operand != nullptr ? operand->type.KnownValue() : Tensor());
    if (operand != nullptr && !operands.back()) return;
  }
  if (largest > kMostEvaluatedForIndices) {
    trace.nodes_checked = std::min(trace.nodes_checked, trace.nodes_passed);
    return;
  }
  if (largest > kMostEvaluated) trace.large_elements_evaluated += largest;
  const std::vector<Tensor> results = EvaluateOp(node.op(), operands, node.results().size());
  for (size_t i = 0; i < results.size(); ++i) node.result(i)->type = TensorType::OfConstant(results[i]);
}

// A sequence can be longer than its table of positions, and a mask shorter than a cache and the new tokens.
void RequireKnownIndicesInside(const Node& node) {
  const std::optional<IndexedAxes> axes = IndexedAxesOf(node);
  const Tensor indices = axes ? node.operand(1)->type.KnownValue() : Tensor();
  if (!axes || !indices) return;
  const int64_t width = axes->by_tuples ? indices.shape().back() : 1;
  for (int64_t place = 0; place < width; ++place) {
    const int64_t extent = node.operand(0)->type.dim(axes->first + place).constant();
    for (int64_t i = place; i < indices.size(); i += width) {
      const int64_t index = indices.IntegerAt(i);
      Require(index >= -extent && index < extent, "an index is out of bounds");
    }
  }
}

void TraceOp(const Node& node, bool feeds_indices, ShapeTrace& trace) {
  std::vector<TensorType> types = ApplyShapeRule(node);
  for (size_t i = 0; i < types.size(); ++i) node.result(i)->type = std::move(types[i]);
  if (!std::ranges::all_of(node.operands(), IsStatic) || !std::ranges::all_of(node.results(), IsStatic)) {
    trace.flops_complete = false;
    return;
  }
  trace.flops += node.op().Flops(TypesOf(node.operands()), node.result()->type);
  RequireKnownIndicesInside(node);
  if (!node.result()->type.constant && !node.op().info().draws) EvaluateIfSmall(node, feeds_indices, trace);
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
  const std::vector<const Node*> nodes = LiveNodes(graph);
  const std::vector<bool> index_sources = FindIndexSources(graph, nodes);
  for (const Node* node : nodes) {
    if (node->regions().empty()) {
      TraceOp(*node, index_sources[node->id()], trace);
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
