#include "ops/control_flow.h"

#include <algorithm>

#include "ir/inference.h"

namespace tensorsan {
namespace {

size_t OwnArguments(const Graph& region) { return region.arguments().size() - region.capture_count(); }

void VerifySignature(const Node& node, size_t regions, size_t own_operands, size_t outputs) {
  Require(node.regions().size() == regions, "it has {} subgraphs, not {}", node.regions().size(), regions);
  size_t expected = own_operands;
  for (const auto& region : node.regions()) {
    Require(region->outputs().size() == outputs, "a subgraph gives {} outputs, not {}",
            region->outputs().size(), outputs);
    expected += region->capture_count();
  }
  Require(node.operands().size() == expected, "it has {} operands, but its subgraphs need {}",
          node.operands().size(), expected);
}

void VerifyOnlyCaptures(const Node& node) {
  for (const auto& region : node.regions())
    Require(OwnArguments(*region) == 0, "its subgraphs take no inputs");
}

bool HasLoop(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    return node->As<Loop>() != nullptr ||
           std::ranges::any_of(node->regions(), [](const auto& region) { return HasLoop(*region); });
  });
}

// Forgets the sizes of a carried value that a trip changes. Returns whether there were any.
bool Generalize(TensorType& carried, const TensorType& next, std::vector<bool>& forgotten) {
  if (!carried.shape) return false;
  if (!next.shape || next.rank() != carried.rank()) {
    carried.shape.reset();
    return true;
  }
  forgotten.resize(carried.rank());
  bool changed = false;
  for (int64_t axis = 0; axis < carried.rank(); ++axis) {
    if (forgotten[axis] || carried.dim(axis) == next.dim(axis)) continue;
    (*carried.shape)[axis] = Dim::Unknown();
    forgotten[axis] = changed = true;
  }
  return changed;
}

}  // namespace

void If::InferWithRegions(Node& node) const {
  InferRegion(node, 0);
  InferRegion(node, 1);
  for (size_t i = 0; i < node.results().size(); ++i) {
    node.result(i)->type = Merge(node.region(0).outputs()[i]->type, node.region(1).outputs()[i]->type);
  }
}

void If::VerifyRegions(const Node& node) const {
  VerifySignature(node, 2, 1, node.results().size());
  VerifyOnlyCaptures(node);
}

void Loop::InferWithRegions(Node& node) const {
  const Graph& body = node.region(0);
  const size_t carried = CarriedCount(node);
  body.arguments()[0]->type = TensorType::Of(ElementType::kI64, {});
  body.arguments()[1]->type = TensorType::Of(ElementType::kBool, {});
  // Searching for a fixed point at every level of nested loops would take exponential time.
  const bool search = !HasLoop(body);
  for (size_t i = 0; i < carried; ++i) {
    const TensorType& initial = node.operand(2 + i)->type;
    body.arguments()[2 + i]->type = {initial.element, search ? initial.shape : std::nullopt};
  }
  std::vector<std::vector<bool>> forgotten(carried);
  for (bool changed = true; changed;) {
    InferRegion(node, 0);
    changed = false;
    for (size_t i = 0; i < carried; ++i) {
      changed |= Generalize(body.arguments()[2 + i]->type, body.outputs()[1 + i]->type, forgotten[i]);
    }
  }
  for (size_t i = 0; i < node.results().size(); ++i) {
    const TensorType& yielded = body.outputs()[1 + i]->type;
    TensorType& type = node.result(i)->type;
    if (i < carried) {
      type = Merge(node.operand(2 + i)->type, yielded);
      continue;
    }
    type = {yielded.element, yielded.shape};
    if (!type.shape) continue;
    // After no trips, a size that depends on the inputs is not known, and is zero.
    for (Dim& dim : *type.shape) dim = dim.is_constant() ? dim : Dim::Unknown();
    type.shape->insert(type.shape->begin(), Dim::Unknown());
  }
}

void Loop::VerifyRegions(const Node& node) const {
  Require(node.regions().size() == 1 && OwnArguments(node.region(0)) >= 2,
          "its body must take the iteration number and the condition");
  VerifySignature(node, 1, OwnArguments(node.region(0)), node.results().size() + 1);
  Require(node.results().size() >= CarriedCount(node), "it has fewer results than carried values");
  Require(std::find(node.operands().begin() + 2, node.operands().end(), nullptr) == node.operands().end(),
          "a carried value may not be omitted");
}

void Fused::InferWithRegions(Node& node) const {
  InferRegion(node, 0);
  const TensorType& type = node.region(0).outputs()[0]->type;
  node.result()->type = {type.element, type.shape};
}

void Fused::VerifyRegions(const Node& node) const {
  VerifySignature(node, 1, 0, 1);
  VerifyOnlyCaptures(node);
}

void AddControlFlowOps(OpList& list) {
  list.Add<If, Loop, Fused>();
  list.definitions.back().standard = false;
}

}  // namespace tensorsan
