#include <algorithm>
#include <unordered_map>

#include "ir/inference.h"
#include "ir/rewriter.h"
#include "ops/evaluator.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/rules.h"
#include "ops/views.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

constexpr size_t kMostRivalSizes = 32;  // The bound keeps the pass linear.

// A computed size that is the data's own on that axis becomes 0, which copies it. One other size may become
// -1, but only if that can neither hide a mismatch nor divide by zero.
bool FoldTarget(Graph& graph, Node& node) {
  const auto* reshape = node.As<Reshape>();
  if (reshape == nullptr) return false;
  const TensorType& data = node.operand(0)->type;
  const TensorType& target = node.operand(1)->type;
  if (!data.shape || !target.contents || target.constant || !node.result()->type.shape) return false;
  std::vector<int64_t> sizes;
  bool infers = false;
  for (const Dim& size : *target.contents) {
    const int64_t axis = std::ssize(sizes);
    if (size.is_constant()) {
      if (size == 0 && reshape->allowzero) return false;
      sizes.push_back(size.constant());
    } else if (axis < data.rank() && size == data.dim(axis)) {
      sizes.push_back(0);
    } else {
      sizes.push_back(-1);
      infers = true;
    }
  }
  if (infers && (std::ranges::count_if(sizes, [](int64_t size) { return size <= 0; }) > 1 ||
                 Product(*target.contents) != Product(data.dims()))) {
    return false;
  }
  Patch patch(graph, node);
  return patch.Commit(patch.Make(Reshape{}, {node.operand(0), patch.MakeIntegers(sizes)}));
}

bool OnlyShuffles(const Node* node) {
  if (node == nullptr || !(node->op().info().flow == Flow::kView || node->IsOneOf<Transpose, Slice>()))
    return false;
  const auto is_known = [](const Value* value) { return value == nullptr || value->type.constant; };
  return node->result()->type.StaticShape() &&
         std::all_of(node->operands().begin() + 1, node->operands().end(), is_known);
}

// PyTorch reorders the amounts of a Pad as a matrix, in which types lose track of them. A Gather does not.
bool GatherShuffledSizes(Graph& graph, Node& node) {
  constexpr size_t kLongestChain = 8;
  if (node.result()->type.contents || !ContentsLength(node.result()->type)) return false;
  std::vector<Node*> chain;
  Value* sizes = node.result();
  while (!sizes->type.contents) {
    if (!OnlyShuffles(sizes->producer()) || chain.size() == kLongestChain) return false;
    chain.insert(chain.begin(), sizes->producer());
    sizes = sizes->producer()->operand(0);
  }
  if (sizes->type.rank() != 1) return false;
  Tensor positions = Tensor::Vector(AllAxes(std::ssize(*sizes->type.contents)));
  for (const Node* step : chain) {
    std::vector<Tensor> operands;
    for (const TensorType& type : TypesOf(step->operands())) operands.push_back(type.constant);
    operands[0] = positions;
    positions = EvaluateOp(step->op(), operands, 1)[0];
  }
  Patch patch(graph, node, chain);
  return patch.Commit(patch.Make(Gather{}, {sizes, patch.MakeConstant(positions)}));
}

// Exporters compute the same sizes again and again, from one value after another.
void MergeEqualSizes(Graph& graph) {
  std::unordered_map<size_t, std::vector<Value*>> seen;
  for (Node* node : graph.nodes()) {
    if (node->erased()) continue;
    RefreshTypes(*node);
    Value* value = node->result();
    const TensorType& type = value->type;
    if (node->results().size() > 1 || !type.contents || type.constant || !type.shape) continue;
    size_t hash = type.rank();
    for (const Dim& size : *type.contents) hash = hash * 31 + (size.is_constant() ? size.constant() : 7);
    std::vector<Value*>& rivals = seen[hash];
    const auto twin = std::ranges::find_if(rivals, [&](const Value* rival) {
      const TensorType& other = rival->type;
      return other.element == type.element && other.contents == type.contents && other.shape == type.shape;
    });
    if (twin != rivals.end()) {
      Patch(graph, *node).Commit(*twin);
      continue;
    }
    if (rivals.size() == kMostRivalSizes) rivals.erase(rivals.begin() + kMostRivalSizes / 2);
    rivals.push_back(value);
  }
}

}  // namespace

void FoldShapes(Graph& graph) {
  RewriteEach(graph, [](Graph& part, Node& node) {
    return GatherShuffledSizes(part, node) || FoldTarget(part, node);
  });
  ForEachGraph(graph, MergeEqualSizes);
}

}  // namespace tensorsan
