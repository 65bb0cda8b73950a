#include <algorithm>
#include <map>
#include <numeric>

#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/control_flow.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "passes/fusion.h"
#include "passes/match.h"
#include "passes/passes.h"

// Makes one product of those that project a value to queries, keys and values. The weights are joined inside
// a Fused region, so that they are packed from where they lie. Hides no fault: each sum has the same terms.
namespace tensorsan {
namespace {

struct Projection {
  Node* product;
  Node* last;  // The product, or the node that adds its bias.
  Tensor weight;
  Tensor bias;
  int64_t columns;
};

// Other users, such as an activation, gain more from a place in the product's epilogue.
bool IsSplitIntoHeads(const Value* value) {
  return std::ranges::all_of(value->uses(), [](const Use& use) {
    return use.user->op() &&
           (use.user->op().info().flow == Flow::kView || use.user->op().info().flow == Flow::kShapeOf);
  });
}

std::optional<Projection> AsProjection(Node& node) {
  const auto* op = node.As<MatMul>();
  if (op == nullptr || !IsRankedFloat32(node.result()) || !IsRankedFloat32(node.operand(0)))
    return std::nullopt;
  const Tensor& weight = node.operand(1)->type.constant;
  if (weight.rank() != 2 || weight.size() == 0) return std::nullopt;
  Projection projection = {&node, &node, weight, {}, weight.shape()[op->transpose_b ? 0 : 1]};
  if (Node* add = node.result()->HasOneUse() ? node.result()->uses()[0].user : nullptr;
      add != nullptr && add->As<Add>() != nullptr) {
    projection.last = add;
    projection.bias = add->operand(add->operand(0) == node.result() ? 1 : 0)->type.constant;
    if (projection.bias.shape() != Shape{projection.columns} ||
        projection.bias.element() != ElementType::kF32)
      return std::nullopt;
  }
  if (projection.columns % kMergedColumnMultiple != 0 || !IsSplitIntoHeads(projection.last->result()))
    return std::nullopt;
  return projection;
}

// Adding -0 changes no value.
Tensor JoinedBias(const std::vector<Projection>& projections, int64_t columns) {
  Tensor joined = Tensor::Filled(ElementType::kF32, {columns}, -0.0);
  int64_t column = 0;
  for (const Projection& projection : projections) {
    if (projection.bias) CopyElements(projection.bias, 0, joined, column, projection.columns);
    column += projection.columns;
  }
  return joined;
}

// The projections are in the order of their last nodes.
void Merge(Graph& graph, const std::vector<Projection>& projections) {
  Node& root = *projections[0].last;
  const MatMul op = *projections[0].product->As<MatMul>();
  std::vector<Node*> absorbed;
  for (const Projection& projection : projections) {
    absorbed.push_back(projection.product);
    if (projection.bias) absorbed.push_back(projection.last);
  }
  std::erase(absorbed, &root);
  Patch patch(graph, root, absorbed);
  Values weights;
  std::vector<int64_t> sizes;
  for (const Projection& projection : projections) {
    weights.push_back(patch.MakeConstant(projection.weight));
    sizes.push_back(projection.columns);
  }
  const bool has_bias =
      std::ranges::any_of(projections, [](const Projection& each) { return static_cast<bool>(each.bias); });
  Value* bias = has_bias
                    ? patch.MakeConstant(JoinedBias(projections, std::reduce(sizes.begin(), sizes.end())))
                    : nullptr;
  std::vector<Node*> group = {patch.MakeNode(Concat{op.transpose_b ? 0 : 1}, weights, 1)};
  group.push_back(patch.MakeNode(op, {projections[0].product->operand(0), group[0]->result()}, 1));
  if (has_bias) group.push_back(patch.MakeNode(Add{}, {group[1]->result(), bias}, 1));
  Node* split =
      patch.MakeNode(Split{.axis = -1}, {group.back()->result(), patch.MakeIntegers(sizes)}, sizes.size());
  patch.Commit(split->result(0));
  for (size_t i = 1; i < projections.size(); ++i) {
    graph.ReplaceUses(projections[i].last->result(), split->result(i));
    EraseIfUnused(graph, projections[i].last);
  }
  Node& last = *group.back();
  group.pop_back();
  FuseNodes(graph, last, std::move(group));
}

void MergeIn(Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  std::vector<size_t> positions(graph.node_id_limit());
  std::map<std::tuple<size_t, bool, int64_t, ElementType>, std::vector<Projection>> families;
  for (size_t i = 0; i < nodes.size(); ++i) {
    positions[nodes[i]->id()] = i;
    if (const std::optional<Projection> projection = AsProjection(*nodes[i])) {
      const int64_t depth = projection->weight.size() / projection->columns;
      families[{nodes[i]->operand(0)->id(), nodes[i]->As<MatMul>()->transpose_b, depth,
                projection->weight.element()}]
          .push_back(*projection);
    }
  }
  for (auto& [key, family] : families) {
    std::ranges::sort(family, {},
                      [&](const Projection& projection) { return positions[projection.last->id()]; });
    if (family.size() > 1 && family.size() <= 3) Merge(graph, family);
  }
}

}  // namespace

void MergeProducts(Graph& graph) {
  for (const Node* node : graph.nodes()) {
    if (node->As<Fused>() != nullptr) continue;
    for (const auto& region : node->regions()) MergeProducts(*region);
  }
  MergeIn(graph);
}

}  // namespace tensorsan
