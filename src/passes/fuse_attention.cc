#include <algorithm>
#include <cmath>

#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/control_flow.h"
#include "ops/logic.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "passes/fusion.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/transposes.h"

// Hides no fault: the kernel does the same arithmetic, but for moving a factor of at most 1 from K to Q.
namespace tensorsan {
namespace {

constexpr int kMostNodesBeforeAProduct = 3;

// The operand of a node that only multiplies or divides it by a constant, by at most `largest` in effect.
Value* Unscaled(const Value* value, double largest) {
  const Node* node = value->HasOneUse() ? value->producer() : nullptr;
  if (node == nullptr || !node->IsOneOf<Mul, Div>()) return nullptr;
  const bool divides = node->As<Div>() != nullptr;
  const size_t scalar = divides || node->operand(1)->type.constant.size() == 1 ? 1 : 0;
  Value* source = node->operand(1 - scalar);
  const std::optional<double> constant = ScalarOf(node->operand(scalar), source->type.rank());
  if (!constant || !std::isnormal(static_cast<float>(*constant))) return nullptr;
  return std::abs(divides ? 1 / *constant : *constant) <= largest ? source : nullptr;
}

// These add the nodes that they match to `nodes`, the last first.
void TakeOperand(Value* value, bool may_scale, std::vector<Node*>& nodes) {
  for (int i = 0; i < kMostNodesBeforeAProduct && value->HasOneUse(); ++i) {
    Value* source = AsTransposed(value) ? AsTransposed(value)->source
                    : may_scale         ? Unscaled(value, 1)
                                        : nullptr;
    if (source == nullptr) return;
    nodes.push_back(value->producer());
    value = source;
  }
}

bool MultipliesMatrices(const Node* node) {
  const auto is_matrix = [](const Value* value) { return IsRankedFloat32(value) && value->type.rank() >= 2; };
  return node != nullptr && IsRankedFloat32(node->result()) &&
         std::ranges::all_of(node->operands(), is_matrix) &&
         !node->operand(1)->type.constant;  // A weight is packed once, by the plain kernel.
}

bool TakeScores(Value* value, std::vector<Node*>& nodes) {
  Value* unscaled = Unscaled(value, INFINITY);
  Node* product = SoleProducer<MatMul>(unscaled != nullptr ? unscaled : value);
  if (!MultipliesMatrices(product)) return false;
  if (unscaled != nullptr) nodes.push_back(value->producer());
  nodes.push_back(product);
  for (Value* operand : product->operands()) TakeOperand(operand, true, nodes);
  return true;
}

bool TakeMaskedScores(Value* value, std::vector<Node*>& nodes) {
  Node* add = SoleProducer<Add>(value);
  if (add == nullptr) return TakeScores(value, nodes);
  nodes.push_back(add);
  return TakeScores(add->operand(0), nodes) || TakeScores(add->operand(1), nodes);
}

// Softmax, perhaps inside Where(IsNaN(weights), constant, weights).
bool TakeWeights(Value* value, std::vector<Node*>& nodes) {
  Node* softmax = SoleProducer<Softmax>(value);
  if (Node* where = SoleProducer<Where>(value)) {
    Node* test = SoleProducer<IsNaN>(where->operand(0));
    value = where->operand(2);
    if (test == nullptr || test->operand(0) != value || value->uses().size() != 2) return false;
    if (!ScalarOf(where->operand(1), value->type.rank())) return false;
    nodes.insert(nodes.end(), {where, test});
    softmax = value->ProducerIf<Softmax>();
  }
  if (softmax == nullptr) return false;
  const int64_t axis = softmax->As<Softmax>()->axis;
  nodes.push_back(softmax);
  return (axis == -1 || axis == value->type.rank() - 1) && TakeMaskedScores(softmax->operand(0), nodes);
}

void FuseAttentionAt(Graph& graph, Node& node) {
  if (node.As<MatMul>() == nullptr || !MultipliesMatrices(&node)) return;
  std::vector<Node*> nodes = {&node};
  if (!TakeWeights(node.operand(0), nodes)) return;
  TakeOperand(node.operand(1), false, nodes);
  std::ranges::reverse(nodes);
  if (node.result()->HasOneUse()) {
    Node* user = node.result()->uses()[0].user;
    const auto transposed = user->As<Transpose>() != nullptr ? AsTransposed(user->result()) : std::nullopt;
    if (transposed && transposed->order.back() == std::ssize(transposed->order) - 1) nodes.push_back(user);
  }
  Node& root = *nodes.back();
  nodes.pop_back();
  FuseNodes(graph, root, std::move(nodes));
}

}  // namespace

void FuseAttention(Graph& graph) {
  for (Node* node : graph.nodes()) {
    if (node->erased() || node->As<Fused>() != nullptr) continue;
    for (const auto& region : node->regions()) FuseAttention(*region);
    FuseAttentionAt(graph, *node);
  }
}

}  // namespace tensorsan
