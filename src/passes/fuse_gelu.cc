#include <array>
#include <cmath>
#include <numbers>

#include "base/float_flags.h"
#include "ir/rewriter.h"
#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/unary.h"
#include "passes/match.h"
#include "passes/passes.h"

// Exporters spell the same formulas in many orders, so the rule compares polynomials, not shapes of graphs.
// Every form turns NaN and -inf into NaN. An overflow of the cube is hidden, but the curve makes it harmless.
namespace tensorsan {
namespace {

constexpr double kTanhScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kCubeScale = 0.044715;
constexpr int kDeepest = 6;

using Cubic = std::array<double, 4>;  // The constant term comes first.

std::optional<Cubic> Times(const Cubic& a, const Cubic& b) {
  Cubic product{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t k = 0; k < b.size(); ++k) {
      if (a[i] == 0 || b[k] == 0) continue;
      if (i + k >= product.size()) return std::nullopt;
      product[i + k] += a[i] * b[k];
    }
  }
  return product;
}

// `value` as a polynomial in x, through nodes that nothing else reads. They are added to `nodes`.
std::optional<Cubic> AsCubic(const Value* value, const Value* x, std::vector<Node*>& nodes, int depth = 0) {
  if (value == x) return Cubic{0, 1};
  if (const std::optional<double> scalar = ScalarOf(value, x->type.rank())) {
    return std::isnormal(*scalar) ? std::optional(Cubic{*scalar}) : std::nullopt;
  }
  Node* node = value->HasOneUse() && depth < kDeepest ? value->producer() : nullptr;
  if (node == nullptr || !node->IsOneOf<Add, Mul, Div, Pow>()) return std::nullopt;
  const auto a = AsCubic(node->operand(0), x, nodes, depth + 1);
  const auto b = a ? AsCubic(node->operand(1), x, nodes, depth + 1) : std::nullopt;
  if (!b) return std::nullopt;
  nodes.push_back(node);
  if (node->As<Mul>() != nullptr) return Times(*a, *b);
  if (node->As<Add>() != nullptr)
    return Cubic{(*a)[0] + (*b)[0], (*a)[1] + (*b)[1], (*a)[2] + (*b)[2], (*a)[3] + (*b)[3]};
  const double number = (*b)[0];
  if (*b != Cubic{number} || number == 0) return std::nullopt;
  if (node->As<Div>() != nullptr) return Times(*a, {1 / number});
  const auto square = number == 2 || number == 3 ? Times(*a, *a) : std::nullopt;
  return square && number == 3 ? Times(*square, *a) : square;
}

bool Matches(const std::optional<Cubic>& found, double factor, const Cubic& expected) {
  for (size_t i = 0; found && i < expected.size(); ++i) {
    if (!IsAbout((*found)[i] * factor, expected[i])) return false;
  }
  return found.has_value();
}

// The Erf, Tanh or Sigmoid that `gate` only scales and shifts.
Node* CurveOf(const Value* gate) {
  for (int depth = 0; depth < kDeepest && gate->HasOneUse() && gate->producer() != nullptr; ++depth) {
    Node* node = gate->producer();
    if (node->IsOneOf<Erf, Tanh, Sigmoid>()) return IsRankedFloat32(gate) ? node : nullptr;
    if (!node->IsOneOf<Add, Mul, Div>()) break;
    gate = node->operand(node->operand(0)->type.constant ? 1 : 0);
  }
  return nullptr;
}

// `coefficient` times `gate` must be the normal distribution of x, or its usual approximation.
std::optional<Gelu> MatchGate(const Value* gate, double coefficient, const Value* x,
                              std::vector<Node*>& nodes) {
  Node* curve = CurveOf(gate);
  if (curve == nullptr) return std::nullopt;
  const bool is_erf = curve->As<Erf>() != nullptr;
  const bool is_sigmoid = curve->As<Sigmoid>() != nullptr;  // Sigmoid(2 t) is (1 + Tanh(t)) / 2.
  const Cubic argument =
      is_erf ? Cubic{0, 1 / std::numbers::sqrt2} : Cubic{0, kTanhScale, 0, kTanhScale * kCubeScale};
  if (!Matches(AsCubic(curve->operand(0), x, nodes), is_sigmoid ? 0.5 : 1, argument)) return std::nullopt;
  nodes.push_back(curve);
  if (!Matches(AsCubic(gate, curve->result(), nodes), coefficient,
               is_sigmoid ? Cubic{0, 1} : Cubic{0.5, 0.5}))
    return std::nullopt;
  return Gelu{.approximate = is_erf ? Gelu::Approximate::kNone : Gelu::Approximate::kTanh};
}

bool FuseGeluAt(Graph& graph, Node& node) {
  if (!node.IsOneOf<Mul, Div>() || !IsRankedFloat32(node.result())) return false;
  const Factors factors = FactorsOf(node.result(), true);
  for (size_t first = 0; first < 2 && factors.values.size() == 2; ++first) {
    Value* x = factors.values[first];
    if (x->type.rank() != node.result()->type.rank()) continue;
    std::vector<Node*> nodes;
    std::optional<Gelu> gelu;
    // Arithmetic on odd constants is no fault of the model's.
    FaultFlagsOf([&] { gelu = MatchGate(factors.values[1 - first], factors.coefficient, x, nodes); });
    if (!gelu) continue;
    nodes.insert(nodes.end(), factors.nodes.begin(), factors.nodes.end());
    Patch patch(graph, node, nodes);
    return patch.Commit(patch.Make(*gelu, {x}));
  }
  return false;
}

}  // namespace

void FuseGelu(Graph& graph) { RewriteEach(graph, FuseGeluAt); }

}  // namespace tensorsan
