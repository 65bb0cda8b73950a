#include "formats/onnx/guards.h"

#include <algorithm>

#include "ir/rewriter.h"
#include "ops/guard.h"

namespace tensorsan::onnx {
namespace {

bool HasGuard(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    return node->As<Guard>() != nullptr ||
           std::ranges::any_of(node->regions(), [](const auto& region) { return HasGuard(*region); });
  });
}

bool MayBroadcastValue(const Node& guard) {
  const std::optional<Dims>& shape = guard.operand(0)->type.shape;
  return guard.operand(1)->type.shape != Dims() && (!shape || shape != guard.result()->type.shape);
}

void RemoveGuards(Graph& graph) {
  for (Node* node : graph.nodes()) {
    if (node->erased()) continue;
    if (node->As<Guard>() != nullptr) {
      Patch patch(graph, *node);
      Value* value = node->operand(0);
      if (MayBroadcastValue(*node))
        value = patch.Make(MakeOp("Expand"), {value, patch.Make(MakeOp("Shape"), {node->operand(1)})});
      patch.Commit(value);
    } else if (!node->regions().empty()) {
      for (const auto& region : node->regions()) RemoveGuards(*region);
      const Values operands = node->operands();
      node->RemoveUnusedCaptures();
      for (const Value* operand : operands) {
        if (operand != nullptr) EraseIfUnused(graph, operand->producer());
      }
    }
  }
}

}  // namespace

// The field numbers are those of onnx.proto.
Message GuardFunction(int64_t opset) {
  Message function;
  function.Text(1, kGuardId.name).Text(4, "value").Text(4, "broken").Text(5, "result");
  Attributes attributes;
  AttributeVisitor writer = AttributeVisitor::Writer(attributes);
  Guard().Describe(writer);
  for (const Attribute& attribute : attributes) function.Text(6, attribute.name);
  function.Nest(7, Message().Text(1, "broken").Text(2, "shape").Text(4, "Shape"));
  function.Nest(7, Message().Text(1, "value").Text(1, "shape").Text(2, "result").Text(4, "Expand"));
  return function.Nest(9, Message().Text(1, "").Integer(2, opset)).Text(10, kGuardId.domain);
}

std::unique_ptr<Graph> WithoutGuards(const Graph& graph) {
  if (!HasGuard(graph)) return nullptr;
  std::unique_ptr<Graph> copy = graph.Clone();
  RemoveGuards(*copy);
  return copy;
}

}  // namespace tensorsan::onnx
