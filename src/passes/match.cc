#include "passes/match.h"

#include <cmath>

#include "ops/arithmetic.h"
#include "ops/generators.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

constexpr int kDeepestProduct = 4;
constexpr int64_t kLargestSmallWeight = 1 << 16;  // In elements.

void Collect(Value* value, int64_t rank, int depth, bool is_root, Factors& factors) {
  // Zero and infinity would make this arithmetic raise a fault flag.
  const auto is_plain = [](std::optional<double> scalar) {
    return scalar && std::isnormal(static_cast<float>(*scalar));
  };
  if (const std::optional<double> scalar = ScalarOf(value, rank); is_plain(scalar)) {
    factors.coefficient *= *scalar;
    return;
  }
  Node* node = depth < kDeepestProduct && (is_root || value->HasOneUse()) ? value->producer() : nullptr;
  if (node != nullptr && node->As<Mul>() != nullptr) {
    for (Value* operand : node->operands()) Collect(operand, rank, depth + 1, false, factors);
  } else if (node != nullptr && node->As<Div>() != nullptr && is_plain(ScalarOf(node->operand(1), rank))) {
    Collect(node->operand(0), rank, depth + 1, false, factors);
    factors.coefficient /= *ScalarOf(node->operand(1), rank);
  } else {
    factors.values.push_back(value);
    return;
  }
  factors.nodes.push_back(node);
}

bool HoldsOnly(const Tensor& constant, double number) {
  if (!constant || constant.size() > kMostFilledElements || HoldsStrings(constant)) return false;
  if (constant.size() == 0) return true;
  // All elements are alike if the bytes repeat after the first.
  const std::string_view bytes = constant.bytes();
  return bytes.starts_with(bytes.substr(ByteWidth(constant.element()))) && constant.FloatAt(0) == number;
}

}  // namespace

bool IsRankedFloat32(const Value* value) {
  return value->type.element == ElementType::kF32 && value->type.shape;
}

std::optional<double> ScalarOf(const Value* value, int64_t rank) {
  const Tensor& constant = value->type.constant;
  if (!constant || constant.size() != 1 || constant.rank() > rank || HoldsStrings(constant))
    return std::nullopt;
  return constant.FloatAt(0);
}

bool IsAbout(std::optional<double> constant, double expected) {
  return constant && std::islessequal(std::abs(*constant - expected), 1e-5 * std::abs(expected));
}

bool BroadcastsInto(const Value* operand, const Dims& dims) {
  if (!operand->type.shape || operand->type.rank() > std::ssize(dims)) return false;
  const Dims& own = operand->type.dims();
  return std::equal(own.rbegin(), own.rend(), dims.rbegin(),
                    [](const Dim& size, const Dim& target) { return size == 1 || size == target; });
}

bool MayRewrite(const Value* weight, Weights which) {
  const Tensor& constant = weight->type.constant;
  if (!constant || constant.element() != ElementType::kF32) return false;
  if (which == Weights::kSmall) return constant.size() <= kLargestSmallWeight;
  return weight->HasOneUse() && weight->producer() != nullptr;
}

bool IsFilledWith(const Value* value, double number) {
  constexpr int kFarthest = 4;
  for (int step = 0; step < kFarthest && !value->type.constant; ++step) {
    const Node* node = value->producer();
    if (node == nullptr || !value->type.shape) return false;
    if (const auto* op = node->As<ConstantOfShape>()) return HoldsOnly(op->value, number);
    if (node->As<Where>() != nullptr) {
      const Node* spread = node->operand(0)->ProducerIf<Expand>();
      const Tensor& condition = (spread != nullptr ? spread : node)->operand(0)->type.constant;
      const bool always = HoldsOnly(condition, 1);
      if (!always && !HoldsOnly(condition, 0)) return false;
      value = node->operand(always ? 1 : 2);
    } else if (node->op().info().flow == Flow::kView || node->IsOneOf<Expand, Tile, Slice>()) {
      value = node->operand(0);
    } else {
      return false;
    }
  }
  return HoldsOnly(value->type.constant, number);
}

int64_t CountNodes(const Graph& graph) {
  int64_t count = 0;
  for (const Node* node : graph.nodes()) {
    count += node->As<Constant>() == nullptr ? 1 : 0;
    for (const auto& region : node->regions()) count += CountNodes(*region);
  }
  return count;
}

Factors FactorsOf(Value* product, bool is_root) {
  Factors factors;
  Collect(product, product->type.rank(), 0, is_root, factors);
  return factors;
}

}  // namespace tensorsan
