#include "ir/inference.h"

#include <algorithm>

#include "base/limits.h"

namespace tensorsan {
namespace {

bool SaysTheSame(const TensorType& a, const TensorType& b) {
  return a.element == b.element && a.shape == b.shape && a.contents == b.contents &&
         a.constant.stored_data() == b.constant.stored_data();
}

void MarkUsersStale(const Value& value) {
  for (const Use& use : value.uses()) use.user->stale = true;
}

}  // namespace

std::vector<TensorType> TypesOf(const Values& values) {
  std::vector<TensorType> types;
  types.reserve(values.size());
  for (const Value* value : values) types.push_back(value != nullptr ? value->type : TensorType());
  return types;
}

std::vector<TensorType> ApplyShapeRule(const Node& node) {
  const auto is_ranked = [](const Value* value) {
    return value == nullptr || (value->type && value->type.shape);
  };
  std::vector<TensorType> types(node.results().size());
  if (node.op().info().accepts_unranked || std::ranges::all_of(node.operands(), is_ranked)) {
    node.op().Infer(TypesOf(node.operands()), types);
  }
  for (TensorType& type : types) {
    if (type.shape && type.rank() > kMaxRank) type.shape.reset();
    if (type.contents && std::ssize(*type.contents) > kMaxContents) type.contents.reset();
  }
  return types;
}

void InferTypes(Node& node) {
  node.stale = false;
  if (node.op().has_regions()) {
    node.op().InferWithRegions(node);
    for (const Value* result : node.results()) MarkUsersStale(*result);
    return;
  }
  std::vector<TensorType> types;
  try {
    types = ApplyShapeRule(node);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw error.Within(Describe(node));
    types.resize(node.results().size());
  }
  for (size_t i = 0; i < types.size(); ++i) {
    if (SaysTheSame(node.result(i)->type, types[i])) continue;
    node.result(i)->type = std::move(types[i]);
    MarkUsersStale(*node.result(i));
  }
}

void InferTypes(Graph& graph) {
  for (Node* node : graph.nodes()) InferTypes(*node);
}

void InferRegion(Node& node, size_t region) {
  size_t position = node.FirstCapture(region);
  for (Value* capture : node.region(region).captures()) capture->type = node.operand(position++)->type;
  InferTypes(node.region(region));
}

}  // namespace tensorsan
