#include "session/fuzz_edges.h"

#include <algorithm>
#include <cmath>

#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/cast.h"
#include "ops/reduction.h"
#include "ops/unary.h"
#include "ops/wide.h"
#include "session/generated_inputs.h"

namespace tensorsan {
namespace {

using Side = Edge::Side;

constexpr int kDeepestGuard = 6;

std::optional<double> ScalarOf(const Value* value) {
  if (value == nullptr || !value->type.constant || value->type.constant.size() != 1) return std::nullopt;
  return value->type.constant.FloatAt(0);
}

// A number that no element is below, as far as the last few nodes tell.
double FloorOf(const Value* value, int depth = kDeepestGuard) {
  if (const std::optional<double> scalar = ScalarOf(value)) return *scalar;
  if (value == nullptr || value->producer() == nullptr || depth == 0) return -INFINITY;
  const Node& node = *value->producer();
  const auto of = [&](size_t operand) { return FloorOf(node.operand(operand), depth - 1); };
  if (node.IsOneOf<Relu, Abs, Exp, Sigmoid, Softplus, ReduceL1, ReduceL2, ReduceSumSquare>()) return 0;
  if (node.As<Mul>() != nullptr && node.operand(0) == node.operand(1)) return 0;
  if (node.As<Pow>() != nullptr && ScalarOf(node.operand(1)) == 2) return 0;
  if (node.As<Add>() != nullptr) return of(0) + of(1);
  if (node.As<Sqrt>() != nullptr) return std::sqrt(std::max(of(0), 0.0));
  if (node.IsOneOf<Maximum, Clip>()) return std::max(of(0), of(1));
  if (node.As<ReduceSum>() != nullptr && of(0) >= 0) return of(0);
  if (node.As<ReduceMean>() != nullptr || node.op().info().flow == Flow::kView) return of(0);
  return -INFINITY;
}

class EdgeFinder {
 public:
  explicit EdgeFinder(const CheckOptions& check) : check_(check) {}

  std::vector<Edge> Find(const Graph& graph) {
    for (const Node* node : graph.nodes()) {
      const Flow flow = node->op().info().flow;
      if (node->operand(0) == nullptr || node->IsUnused() ||
          (flow != Flow::kMix && flow != Flow::kElementwise))
        continue;
      AddDomain(*node);
      AddRange(*node);
    }
    return std::move(edges_);
  }

 private:
  ElementType StoredType(const Value* value) const {
    const bool narrowed = value->type.element == ElementType::kF32 && check_.as != ElementType::kUnknown;
    return narrowed ? check_.as : value->type.element;
  }

  void Add(const Node& node, const Value* value, Side side, double limit = 0) {
    if (IsFloat(value->type.element) && !value->type.constant) edges_.push_back({&node, value, side, limit});
  }

  // An epsilon guards only if the type can hold it.
  bool IsPositive(const Value* value) const {
    const Node* root = value->ProducerIf<Sqrt>();
    return FloorOf(root != nullptr ? root->operand(0) : value) >
           (StoredType(value) == ElementType::kF16 ? 0x1p-25 : 0);
  }

  void AddPole(const Node& node, const Value* value) {
    if (!IsPositive(value)) Add(node, value, Side::kAtZero);
  }

  // A root is sound at zero, but its gradient is not.
  void AddRoot(const Node& node, const Value* value) {
    if (FloorOf(value) < 0) return Add(node, value, Side::kBelow);
    if (check_.backward) AddPole(node, value);
  }

  void AddDomain(const Node& node) {
    const Value* x = node.operand(0);
    if (node.IsOneOf<Div, Mod>()) AddPole(node, node.operand(1));
    if (node.As<Reciprocal>() != nullptr) AddPole(node, x);
    if (node.As<Log>() != nullptr && !IsPositive(x)) Add(node, x, Side::kBelow);
    if (node.As<Log1p>() != nullptr && FloorOf(x) <= -1) Add(node, x, Side::kBelow, -1);
    if (node.As<Sqrt>() != nullptr) AddRoot(node, x);
    if (node.IsOneOf<Asin, Acos, Atanh>()) Add(node, x, Side::kBeyond, 1);
    if (node.As<Acosh>() != nullptr) Add(node, x, Side::kBelow, 1);
    if (const std::optional<double> power =
            node.As<Pow>() != nullptr ? ScalarOf(node.operand(1)) : std::nullopt) {
      if (*power != std::trunc(*power)) AddRoot(node, x);
      if (*power < 0) AddPole(node, x);
    }
  }

  void AddRange(const Node& node) {
    const Value* x = node.operand(0);
    const ElementType type = StoredType(node.result());
    if (node.As<Cast>() != nullptr && IsInteger(type)) {
      const int64_t rows = IndexLimit(*node.result()).value_or(1);
      Add(node, x, Side::kAbove, rows > 1 ? static_cast<double>(rows) : LargestFinite(type) + 1);
      const double least = IsUnsignedInteger(type) ? 0 : -LargestFinite(type) - 1;
      Add(node, x, Side::kBelow, (rows > 1 ? static_cast<double>(-rows) : least) - 1);
    } else if (IsFloat(type) && node.IsOneOf<Exp, Expm1>()) {
      Add(node, x, Side::kAbove, std::log(LargestFinite(type)));
    } else if (IsFloat(type) && node.IsOneOf<Sinh, Cosh>()) {
      Add(node, x, Side::kBeyond, std::log(LargestFinite(type)) + std::log(2));
    } else if (IsFloat(type) && node.regions().empty()) {
      Add(node, node.result(), Side::kBeyond, LargestFinite(type));
    }
  }

  const CheckOptions& check_;
  std::vector<Edge> edges_;
};

}  // namespace

double Edge::Height(double x) const { return Slope(x) * x; }

double Edge::Slope(double x) const {
  if (side == Side::kAbove || side == Side::kBelow) return side == Side::kAbove ? 1 : -1;
  return (x < 0) == (side == Side::kAtZero) ? 1 : -1;
}

std::optional<int64_t> Edge::Highest(const Tensor& tensor) const {
  const auto search = [&](const auto& values) {
    std::optional<int64_t> highest;
    double top = -INFINITY;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const double x = values[i];
      const double height = side == Side::kBeyond   ? std::abs(x)
                            : side == Side::kAtZero ? -std::abs(x)
                                                    : Height(x);
      if (height > top && std::isfinite(x)) std::tie(top, highest) = std::pair(height, i);
    }
    return highest;
  };
  return tensor.element() == ElementType::kF32 ? search(tensor.values<float>())
                                               : search(Wide<double>(tensor));
}

std::vector<Edge> EdgesOf(const Model& model, const CheckOptions& check) {
  return EdgeFinder(check).Find(*model.graph);
}

}  // namespace tensorsan
