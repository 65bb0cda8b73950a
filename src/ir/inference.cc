#include "ir/inference.h"

#include <algorithm>
#include <array>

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

// A region without arguments of its own sees nothing but its captures.
bool RegionsAreCurrent(const Node& node) {
  for (size_t i = 0; i < node.regions().size(); ++i) {
    const Graph& region = node.region(i);
    if (region.arguments().size() > region.capture_count()) return false;
    size_t position = node.FirstCapture(i);
    for (const Value* capture : region.captures()) {
      if (!SaysTheSame(capture->type, node.operand(position++)->type)) return false;
    }
  }
  return !node.regions().empty();
}

// Copies of a node's operand types. Allocating them anew would be a large share of loading a model.
class OperandTypes {
 public:
  explicit OperandTypes(const Values& operands) : types_(Spare(operands.size())) {
    types_.resize(operands.size());
    static const TensorType omitted;
    for (size_t i = 0; i < operands.size(); ++i)
      types_[i] = operands[i] != nullptr ? operands[i]->type : omitted;
  }
  OperandTypes(const OperandTypes&) = delete;
  OperandTypes& operator=(const OperandTypes&) = delete;
  ~OperandTypes() {
    for (TensorType& type : types_) type.constant = {};
  }

  const std::vector<TensorType>& list() const { return types_; }

 private:
  static std::vector<TensorType>& Spare(size_t count) {
    thread_local std::array<std::vector<TensorType>, 6> spares;
    return spares[std::min(count, spares.size() - 1)];
  }

  std::vector<TensorType>& types_;
};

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
    node.op().Infer(OperandTypes(node.operands()).list(), types);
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
  const auto* constant = node.As<Constant>();
  const Tensor& known = node.result()->type.constant;
  if (constant != nullptr && known && known.stored_data() == constant->value.stored_data()) return;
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

void RefreshTypes(Node& node) {
  if (node.stale && !RegionsAreCurrent(node)) InferTypes(node);
  node.stale = false;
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
