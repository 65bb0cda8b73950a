#include "precision/half_widen.h"

#include <algorithm>

#include "ir/inference.h"
#include "ir/rewriter.h"
#include "ops/cast.h"
#include "ops/generators.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

using enum ElementType;

bool IsNarrow(ElementType type) { return type == kF16 || type == kBF16; }

Value* AddCast(Graph& graph, Node* anchor, Value* value, ElementType to, const Provenance& origins) {
  Node* cast = graph.Insert(anchor, Cast{to}, {value}, 1);
  cast->origins = origins;
  cast->result()->name = Format("{}_{}", value->name, Name(to));
  return cast->result();
}

void WidenUses(Graph& graph, Node* anchor, Value* value, const Provenance& origins) {
  const std::vector<Use> uses = value->uses();
  Value* wide = AddCast(graph, anchor, value, kF32, origins);
  for (const Use& use : uses) use.user->SetOperand(use.operand, wide);
}

// Absent unless an attribute of the operator holds the narrow type.
Op WideForm(const Node& node) {
  if (const auto* cast = node.As<Cast>(); cast != nullptr && IsNarrow(cast->to)) return Cast{kF32};
  if (const auto* op = node.As<Constant>(); op != nullptr && IsNarrow(op->value.element()))
    return Constant{Convert(op->value, kF32)};
  if (const auto* op = node.As<ConstantOfShape>(); op != nullptr && IsNarrow(op->value.element()))
    return ConstantOfShape{Convert(op->value, kF32)};
  return {};
}

bool DeclaresNarrowResult(const Node& node) {
  return std::ranges::any_of(node.op().attributes(), [](const Attribute& attribute) {
    return attribute.name.ends_with("dtype") &&
           IsNarrow(static_cast<ElementType>(std::get<int64_t>(attribute.value)));
  });
}

void WidenNodes(Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  for (size_t i = 0; i < nodes.size(); ++i) {
    Node& node = *nodes[i];
    if (const Op op = WideForm(node)) {
      Node* wide = graph.Insert(&node, op, node.operands(), 1);
      wide->origins = node.origins;
      wide->result()->name = node.result()->name;
      graph.ReplaceUses(node.result(), wide->result());
      graph.Erase(&node);
    } else if (DeclaresNarrowResult(node)) {
      WidenUses(graph, i + 1 < nodes.size() ? nodes[i + 1] : nullptr, node.result(), node.origins);
    }
  }
}

}  // namespace

Model InFloat32(const Model& model) {
  Model wide = {model.path,    model.format,         model.producer, model.inputs,
                model.outputs, model.graph->Clone(), model.notes};
  Graph& graph = *wide.graph;
  ForEachGraph(graph, WidenNodes);
  const std::vector<Node*> nodes = graph.nodes();
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    if (!IsNarrow(model.inputs[i].declared.element)) continue;
    WidenUses(graph, nodes.empty() ? nullptr : nodes[0], graph.arguments()[i],
              {std::make_shared<Origin>(Origin{Origin::Kind::kInput, model.inputs[i].name})});
  }
  Values outputs = graph.outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorType& inferred = model.graph->outputs()[i]->type;
    const ElementType type = inferred ? inferred.element : model.outputs[i].declared.element;
    if (IsNarrow(type) && outputs[i]->producer() != nullptr)
      outputs[i] = AddCast(graph, nullptr, outputs[i], type, outputs[i]->producer()->origins);
  }
  graph.SetOutputs(outputs);
  InferTypes(graph);
  return wide;
}

}  // namespace tensorsan
