#include "ir/rewriter.h"
#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "passes/match.h"
#include "passes/passes.h"

// Both forms turn NaN and -inf into NaN.
namespace tensorsan {
namespace {

// Whether `gate` times `coefficient` is HardSwish's: Clip(x + 3, 0, 6) / 6, or a HardSigmoid that equals it.
bool MatchHardGate(const Value* gate, double coefficient, const Value* x, std::vector<Node*>& nodes) {
  if (Node* sigmoid = SoleProducer<HardSigmoid>(gate)) {
    const auto* op = sigmoid->As<HardSigmoid>();
    nodes = {sigmoid};
    return sigmoid->operand(0) == x && coefficient == 1 && IsAbout(op->alpha, 1.0 / 6) && op->beta == 0.5F;
  }
  Node* clip = SoleProducer<Clip>(gate);
  Node* add = clip != nullptr ? SoleProducer<Add>(clip->operand(0)) : nullptr;
  if (add == nullptr || !IsAbout(coefficient, 1.0 / 6)) return false;
  const auto is = [&](const Value* value, double number) {
    return value != nullptr && ScalarOf(value, x->type.rank()) == number;
  };
  nodes = {add, clip};
  const bool shifts =
      (add->operand(0) == x && is(add->operand(1), 3)) || (add->operand(1) == x && is(add->operand(0), 3));
  return shifts && is(clip->operand(1), 0) && is(clip->operand(2), 6);
}

bool FuseHardSwishAt(Graph& graph, Node& node) {
  if (!node.IsOneOf<Mul, Div>() || !IsRankedFloat32(node.result())) return false;
  const Factors factors = FactorsOf(node.result(), true);
  for (size_t first = 0; first < 2 && factors.values.size() == 2; ++first) {
    Value* x = factors.values[first];
    std::vector<Node*> nodes;
    if (x->type.rank() != node.result()->type.rank()) continue;
    if (!MatchHardGate(factors.values[1 - first], factors.coefficient, x, nodes)) continue;
    nodes.insert(nodes.end(), factors.nodes.begin(), factors.nodes.end());
    Patch patch(graph, node, nodes);
    return patch.Commit(patch.Make(HardSwish{}, {x}));
  }
  return false;
}

}  // namespace

void FuseHardSwish(Graph& graph) { RewriteEach(graph, FuseHardSwishAt); }

}  // namespace tensorsan
