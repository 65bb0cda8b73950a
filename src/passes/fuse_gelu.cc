#include <numbers>

#include "ir/rewriter.h"
#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/unary.h"
#include "passes/match.h"
#include "passes/passes.h"

// Both forms turn NaN and -inf into NaN. An overflow of the cube is hidden, but tanh makes it harmless.
namespace tensorsan {
namespace {

constexpr double kTanhScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kCubeScale = 0.044715;

void Append(std::vector<Node*>& nodes, const std::vector<Node*>& more) {
  nodes.insert(nodes.end(), more.begin(), more.end());
}

// Whether `value` is `coefficient` times `count` copies of x.
bool IsPower(Value* value, double coefficient, Value* x, size_t count, std::vector<Node*>& nodes) {
  if (!value->type.shape) return false;
  const Factors factors = FactorsOf(value);
  if (factors.values != Values(count, x) || !IsAbout(factors.coefficient, coefficient)) return false;
  Append(nodes, factors.nodes);
  return true;
}

// sqrt(2 / pi) * (x + 0.044715 x^3).
bool IsTanhArgument(Value* value, Value* x, std::vector<Node*>& nodes) {
  const Factors factors = FactorsOf(value);
  Node* sum = factors.values.size() == 1 ? SoleProducer<Add>(factors.values[0]) : nullptr;
  if (sum == nullptr || !IsAbout(factors.coefficient, kTanhScale)) return false;
  for (const auto& [linear, cubic] : BothOrders(*sum)) {
    if (linear != x || !IsPower(cubic, kCubeScale, x, 3, nodes)) continue;
    nodes.push_back(sum);
    Append(nodes, factors.nodes);
    return true;
  }
  return false;
}

// 1 + erf(x / sqrt(2)), or 1 + tanh(...).
std::optional<Gelu> MatchGate(const Value* gate, Value* x, std::vector<Node*>& nodes) {
  Node* add = SoleProducer<Add>(gate);
  if (add == nullptr) return std::nullopt;
  for (const auto& [curve, one] : BothOrders(*add)) {
    if (ScalarOf(one, x->type.rank()) != 1) continue;
    Node* erf = SoleProducer<Erf>(curve);
    Node* tanh = SoleProducer<Tanh>(curve);
    if (erf != nullptr && IsPower(erf->operand(0), 1 / std::numbers::sqrt2, x, 1, nodes)) {
      Append(nodes, {erf, add});
      return Gelu{};
    }
    if (tanh != nullptr && IsTanhArgument(tanh->operand(0), x, nodes)) {
      Append(nodes, {tanh, add});
      return Gelu{.approximate = Gelu::Approximate::kTanh};
    }
  }
  return std::nullopt;
}

bool Fuse(Graph& graph, Node& node) {
  if (!node.IsOneOf<Mul, Div>() || !IsRankedFloat32(node.result())) return false;
  const Factors factors = FactorsOf(node.result(), true);
  if (factors.values.size() != 2 || factors.coefficient != 0.5) return false;
  for (const int first : {0, 1}) {
    Value* x = factors.values[first];
    if (x->type.rank() != node.result()->type.rank()) continue;
    std::vector<Node*> nodes;
    const std::optional<Gelu> gelu = MatchGate(factors.values[1 - first], x, nodes);
    if (!gelu) continue;
    Append(nodes, factors.nodes);
    Patch patch(graph, node, nodes);
    return patch.Commit(patch.Make(*gelu, {x}));
  }
  return false;
}

}  // namespace

void FuseGelu(Graph& graph) { RewriteEach(graph, Fuse); }

}  // namespace tensorsan
