#include "ops/interpreter.h"

#include <algorithm>

namespace tensorsan {
namespace {

Tensor EmptyStack(const TensorType& type) {
  Shape shape = {0};
  for (int64_t axis = 1; type.shape && axis < type.rank(); ++axis) {
    shape.push_back(type.dim(axis).is_constant() ? type.dim(axis).constant() : 0);
  }
  return Tensor::Zeros(type ? type.element : ElementType::kF32, shape);
}

}  // namespace

Tensor StackRows(const Node& loop, size_t result, const std::vector<Tensor>& rows) {
  if (rows.empty()) return EmptyStack(loop.result(result)->type);
  const Tensor& first = rows[0];
  Shape shape = first.shape();
  shape.insert(shape.begin(), std::ssize(rows));
  Tensor stack = Tensor::Uninitialized(first.element(), shape);
  for (int64_t trip = 0; trip < std::ssize(rows); ++trip) {
    if (rows[trip].element() != first.element() || rows[trip].shape() != first.shape()) {
      Fail(ErrorKind::kShape, "{} cannot stack the {} of trip {} on the {} of trip 0", Describe(loop),
           Describe(rows[trip]), trip, Describe(first));
    }
    CopyElements(rows[trip], 0, stack, trip * first.size(), first.size());
  }
  return stack;
}

int64_t ReadControlScalar(const Node& node, const Tensor& tensor) {
  if (tensor.size() != 1) {
    Fail(ErrorKind::kShape, "{} needs one element for a condition or a count, not {}", Describe(node),
         Describe(tensor));
  }
  return tensor.IntegerAt(0);
}

std::vector<const Node*> LiveNodes(const Graph& graph) {
  std::vector<bool> live(graph.node_id_limit());
  const auto mark = [&](const Values& values) {
    for (const Value* value : values) {
      if (value != nullptr && value->producer() != nullptr) live[value->producer()->id()] = true;
    }
  };
  mark(graph.outputs());
  const std::vector<Node*> all = graph.nodes();
  std::vector<const Node*> nodes;
  for (auto node = all.rbegin(); node != all.rend(); ++node) {
    if (!live[(*node)->id()]) continue;
    mark((*node)->operands());
    nodes.push_back(*node);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

}  // namespace tensorsan
