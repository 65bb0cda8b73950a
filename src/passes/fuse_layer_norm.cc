#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "ops/unary.h"
#include "passes/match.h"
#include "passes/passes.h"

// Hides no fault: the kernel squares the centred values in float32 too, and divides by the same root.
namespace tensorsan {
namespace {

Node* MeanOfLastAxis(const Value* value) {
  Node* node = SoleProducer<ReduceMean>(value);
  if (node == nullptr || !node->As<ReduceMean>()->keepdims || !value->type.shape) return nullptr;
  const Tensor axes = node->operand(1) != nullptr ? node->operand(1)->type.constant : Tensor();
  if (!axes || axes.size() != 1) return nullptr;
  return axes.IntegerAt(0) == -1 || axes.IntegerAt(0) == value->type.rank() - 1 ? node : nullptr;
}

struct Norm {
  Value* data = nullptr;
  float epsilon = 0;
  bool centres = false;
  std::vector<Node*> nodes;
};

// x / Sqrt(ReduceMean(x * x) + epsilon), or x * Reciprocal(...), where x may be data - ReduceMean(data).
std::optional<Norm> MatchQuotient(Value* x, Value* root, std::vector<Node*> last_nodes) {
  Node* sqrt = SoleProducer<Sqrt>(root);
  Node* add = sqrt != nullptr ? SoleProducer<Add>(sqrt->operand(0)) : nullptr;
  if (add == nullptr || !IsRankedFloat32(x)) return std::nullopt;
  for (const auto& [variance, addend] : BothOrders(*add)) {
    const std::optional<double> epsilon = ScalarOf(addend, x->type.rank());
    Node* mean_square = MeanOfLastAxis(variance);
    Node* square = mean_square != nullptr ? SoleProducer<Mul>(mean_square->operand(0)) : nullptr;
    if (!epsilon || square == nullptr || square->operands() != Values{x, x}) continue;
    Norm norm{x, static_cast<float>(*epsilon), false, {square, mean_square, add, sqrt}};
    norm.nodes.insert(norm.nodes.end(), last_nodes.begin(), last_nodes.end());
    Node* sub = x->uses().size() == 3 ? x->ProducerIf<Sub>() : nullptr;
    Node* mean = sub != nullptr ? MeanOfLastAxis(sub->operand(1)) : nullptr;
    if (mean != nullptr && mean->operand(0) == sub->operand(0)) {
      norm.data = sub->operand(0);
      norm.centres = true;
      norm.nodes.insert(norm.nodes.begin(), {mean, sub});
    }
    return norm;
  }
  return std::nullopt;
}

std::optional<Norm> MatchNormalized(const Value* value) {
  if (Node* div = SoleProducer<Div>(value)) return MatchQuotient(div->operand(0), div->operand(1), {div});
  Node* mul = SoleProducer<Mul>(value);
  if (mul == nullptr) return std::nullopt;
  for (const auto& [x, factor] : BothOrders(*mul)) {
    if (Node* inverse = SoleProducer<Reciprocal>(factor))
      return MatchQuotient(x, inverse->operand(0), {inverse, mul});
    Node* div = SoleProducer<Div>(factor);
    if (div != nullptr && x->type.shape && ScalarOf(div->operand(0), x->type.rank()) == 1) {
      return MatchQuotient(x, div->operand(1), {div, mul});
    }
  }
  return std::nullopt;
}

bool IsOnePerColumn(const Value* weights, const Value* data) {
  return IsRankedFloat32(weights) && weights->type.rank() == 1 && weights->type.dim(0) == data->type.dim(-1);
}

bool FuseScale(Graph& graph, Node& node) {
  if (node.As<Mul>() == nullptr) return false;
  for (const auto& [normalized, scale] : BothOrders(node)) {
    const std::optional<Norm> norm = MatchNormalized(normalized);
    if (!norm || !IsOnePerColumn(scale, norm->data)) continue;
    const LayerAttributes attributes{.epsilon = norm->epsilon};
    const Op op = norm->centres ? Op(LayerNormalization{attributes}) : Op(RMSNormalization{attributes});
    Patch patch(graph, node, norm->nodes);
    return patch.Commit(patch.Make(op, {norm->data, scale}));
  }
  return false;
}

bool FuseBias(Graph& graph, Node& node) {
  if (node.As<Add>() == nullptr) return false;
  for (const auto& [scaled, bias] : BothOrders(node)) {
    Node* norm = SoleProducer<LayerNormalization>(scaled);
    if (norm == nullptr || norm->results().size() != 1 || norm->operand(2) != nullptr) continue;
    if (!IsRankedFloat32(scaled) || !IsOnePerColumn(bias, scaled)) continue;
    Patch patch(graph, node, {norm});
    return patch.Commit(patch.Make(norm->op(), {norm->operand(0), norm->operand(1), bias}));
  }
  return false;
}

}  // namespace

void FuseLayerNorm(Graph& graph) {
  RewriteEach(graph, [](Graph& part, Node& node) { return FuseScale(part, node) || FuseBias(part, node); });
}

}  // namespace tensorsan
