#include <algorithm>

#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "ops/unary.h"
#include "passes/match.h"
#include "passes/passes.h"

// Hides no fault: the kernel squares the centred values in float32 too, and divides by the same root. A
// variance that is spelled E[x^2] - E[x]^2 is left alone, since it cancels and overflows where this does not.
namespace tensorsan {
namespace {

using Nodes = std::vector<Node*>;

// A mean over `axis` and all later axes, which it keeps.
struct Average {
  Value* data = nullptr;
  int64_t axis = 0;  // Negative.
  Nodes nodes;
};

std::optional<Average> OverLastAxes(Node& node, const ReduceAttributes& op) {
  Value* data = node.operand(0);
  if (!op.keepdims || !IsRankedFloat32(node.result())) return std::nullopt;
  if (node.operand(1) == nullptr || !node.operand(1)->type.constant) return std::nullopt;
  const std::vector<int64_t> axes = op.Resolve(data->type.rank(), node.operand(1)->type.constant);
  if (axes.empty() || axes.front() + std::ssize(axes) != data->type.rank()) return std::nullopt;
  return Average{data, -std::ssize(axes), {&node}};
}

Dims NormalizedDims(const Value* data, int64_t axis) {
  return {data->type.dims().end() + axis, data->type.dims().end()};
}

// A ReduceMean, or a ReduceSum that is divided by the count.
std::optional<Average> AsAverage(Value* value) {
  if (Node* mean = value->ProducerIf<ReduceMean>()) return OverLastAxes(*mean, *mean->As<ReduceMean>());
  if (!IsRankedFloat32(value)) return std::nullopt;
  const Factors factors = FactorsOf(value, true);
  Node* sum = factors.values.size() == 1 ? SoleProducer<ReduceSum>(factors.values[0]) : nullptr;
  std::optional<Average> average = sum != nullptr ? OverLastAxes(*sum, *sum->As<ReduceSum>()) : std::nullopt;
  if (!average) return std::nullopt;
  const Dim count = Product(NormalizedDims(average->data, average->axis));
  if (!count.is_constant() || !IsAbout(factors.coefficient * static_cast<double>(count.constant()), 1))
    return std::nullopt;
  average->nodes.insert(average->nodes.end(), factors.nodes.begin(), factors.nodes.end());
  return average;
}

// The base, if `value` is that power of it, and nothing else reads it.
Value* BaseOf(const Value* value, double exponent, Nodes& nodes) {
  Node* node = value->HasOneUse() && value->type.shape ? value->producer() : nullptr;
  if (node == nullptr) return nullptr;
  const auto is = [&](size_t operand, double number) {
    return ScalarOf(node->operand(operand), value->type.rank()) == number;
  };
  Value* base = nullptr;
  if ((node->As<Pow>() != nullptr && is(1, exponent)) || (exponent == 0.5 && node->As<Sqrt>() != nullptr) ||
      (exponent == 2 && node->As<Mul>() != nullptr && node->operand(0) == node->operand(1))) {
    base = node->operand(0);
  } else if (exponent == -0.5 &&
             (node->As<Reciprocal>() != nullptr || (node->As<Div>() != nullptr && is(0, 1)))) {
    base = BaseOf(node->operands().back(), 0.5, nodes);
  }
  if (base != nullptr) nodes.push_back(node);
  return base;
}

// (mean(x^2) + epsilon) to some power.
struct Deviation {
  Value* x = nullptr;
  LayerAttributes attributes;
  Nodes nodes;
};

std::optional<Deviation> AsDeviation(const Value* value, double exponent) {
  Nodes last;
  const Value* sum = BaseOf(value, exponent, last);
  Node* add = sum != nullptr && IsRankedFloat32(sum) ? SoleProducer<Add>(sum) : nullptr;
  if (add == nullptr) return std::nullopt;
  for (const auto& [variance, addend] : BothOrders(*add)) {
    const std::optional<double> epsilon = ScalarOf(addend, variance->type.rank());
    const std::optional<Average> average =
        epsilon && variance->HasOneUse() ? AsAverage(variance) : std::nullopt;
    Nodes nodes;
    Value* x = average ? BaseOf(average->data, 2, nodes) : nullptr;
    if (x == nullptr || x->type.rank() != value->type.rank()) continue;
    nodes.insert(nodes.end(), average->nodes.begin(), average->nodes.end());
    nodes.push_back(add);
    nodes.insert(nodes.end(), last.begin(), last.end());
    return Deviation{x, {.axis = average->axis, .epsilon = static_cast<float>(*epsilon)}, nodes};
  }
  return std::nullopt;
}

// What x is, if it is data - mean(data).
std::optional<Average> Uncentred(const Value* x, int64_t axis) {
  Node* sub = x->ProducerIf<Sub>();
  std::optional<Average> mean = sub != nullptr ? AsAverage(sub->operand(1)) : std::nullopt;
  if (!mean || mean->data != sub->operand(0) || mean->axis != axis) return std::nullopt;
  mean->nodes.push_back(sub);
  return mean;
}

// A scale or a bias in the shape of the normalised axes, or null.
Value* AsWeights(Patch& patch, Value* value, const Value* data, int64_t axis) {
  const Dims dims = NormalizedDims(data, axis);
  if (!IsRankedFloat32(value) || value->type.rank() > data->type.rank()) return nullptr;
  if (value->type.dims() == dims) return value;
  const Tensor& constant = value->type.constant;
  if (!constant || constant.rank() < -axis || NormalizedDims(value, axis) != dims ||
      Product(dims) != constant.size())
    return nullptr;
  Value* reshaped =
      patch.MakeConstant(constant.Reshaped({constant.shape().end() + axis, constant.shape().end()}));
  reshaped->name = value->name;
  return reshaped;
}

// Without a scale, it takes ones.
template <typename Norm>
Value* MakeNorm(Patch& patch, Value* data, const LayerAttributes& attributes, Value* scale) {
  if (scale != nullptr) {
    scale = AsWeights(patch, scale, data, attributes.axis);
  } else if (const TensorType type{ElementType::kF32, NormalizedDims(data, attributes.axis)};
             type.StaticShape() && Min(Product(type.dims()), kMostFilledElements) == Product(type.dims())) {
    scale = patch.MakeConstant(Tensor::Filled(type.element, *type.StaticShape(), 1));
  }
  return scale != nullptr ? patch.Make(Norm{attributes}, {data, scale}) : nullptr;
}

// x times the inverse deviation, and perhaps a scale.
struct Quotient {
  Deviation deviation;
  Value* multiplied = nullptr;
  Value* scale = nullptr;
};

// `factor` is the inverse deviation, alone or times a scale.
std::optional<Quotient> TimesInverse(Value* multiplied, const Value* factor) {
  if (auto deviation = AsDeviation(factor, -0.5)) return Quotient{*deviation, multiplied};
  Node* mul = factor->ProducerIf<Mul>();
  for (size_t i = 0; mul != nullptr && i < 2; ++i) {
    auto deviation = AsDeviation(mul->operand(i), -0.5);
    if (!deviation) continue;
    deviation->nodes.push_back(mul);
    return Quotient{*deviation, multiplied, mul->operand(1 - i)};
  }
  return std::nullopt;
}

std::optional<Quotient> AsQuotient(const Node& node) {
  if (node.As<Div>() != nullptr) {
    const auto deviation = AsDeviation(node.operand(1), 0.5);
    return deviation ? std::optional(Quotient{*deviation, node.operand(0)}) : std::nullopt;
  }
  if (node.As<Mul>() == nullptr) return std::nullopt;
  for (const auto& [multiplied, factor] : BothOrders(node)) {
    const auto quotient = TimesInverse(multiplied, factor);
    if (quotient && !multiplied->type.constant) return quotient;
  }
  return std::nullopt;
}

template <typename Norm>
bool FuseQuotient(Graph& graph, Node& node) {
  std::optional<Quotient> quotient = AsQuotient(node);
  if (!quotient || quotient->multiplied != quotient->deviation.x) return false;
  auto& [data, attributes, nodes] = quotient->deviation;
  if constexpr (std::is_same_v<Norm, LayerNormalization>) {
    const std::optional<Average> mean = Uncentred(data, attributes.axis);
    if (!mean) return false;
    data = mean->data;
    nodes.insert(nodes.begin(), mean->nodes.begin(), mean->nodes.end());
  }
  Patch patch(graph, node, nodes);
  Value* result = MakeNorm<Norm>(patch, data, attributes, quotient->scale);
  return result != nullptr && patch.Commit(result);
}

// A Mul becomes the scale of a norm whose own is all ones, and an Add its bias.
template <typename Norm>
bool FuseWeights(Graph& graph, Node& node) {
  const bool scales = node.As<Mul>() != nullptr;
  if (!scales && (node.As<Add>() == nullptr || Norm::kInfo.max_operands < 3)) return false;
  for (const auto& [normalized, other] : BothOrders(node)) {
    Node* norm = SoleProducer<Norm>(normalized);
    if (norm == nullptr || norm->results().size() != 1 || norm->operand(2) != nullptr) continue;
    if (!IsRankedFloat32(normalized) || (scales && !IsFilledWith(norm->operand(1), 1))) continue;
    const int64_t rank = normalized->type.rank();
    Patch patch(graph, node, {norm});
    Values operands = norm->operands();
    operands.resize(scales ? 1 : 2);
    operands.push_back(
        AsWeights(patch, other, normalized, NormalizeAxis(norm->As<Norm>()->axis, rank) - rank));
    if (operands.back() != nullptr) return patch.Commit(patch.Make(norm->op(), operands));
  }
  return false;
}

// TensorFlow's order: x * k + (bias - mean * k), where k is the scale over the deviation. The products
// overflow, unseen, only for a row of equal values above 1e30: any other such row overflows in the square.
bool FuseDistributed(Graph& graph, Node& node) {
  if (node.As<Add>() == nullptr) return false;
  for (const auto& [scaled, offset] : BothOrders(node)) {
    Node* product = SoleProducer<Mul>(scaled);
    Node* sub = SoleProducer<Sub>(offset);
    Node* shift = sub != nullptr ? SoleProducer<Mul>(sub->operand(1)) : nullptr;
    if (product == nullptr || shift == nullptr) continue;
    for (const auto& [data, factor] : BothOrders(*product)) {
      std::optional<Quotient> quotient = TimesInverse(data, factor);
      if (!quotient) continue;
      auto& [centred, attributes, nodes] = quotient->deviation;
      const std::optional<Average> mean = Uncentred(centred, attributes.axis);
      if (!mean || mean->data != data) continue;
      if (!std::ranges::is_permutation(shift->operands(), Values{centred->producer()->operand(1), factor}))
        continue;
      nodes.insert(nodes.begin(), mean->nodes.begin(), mean->nodes.end());
      nodes.insert(nodes.end(), {product, shift, sub});
      Patch patch(graph, node, nodes);
      Value* scale =
          quotient->scale != nullptr ? AsWeights(patch, quotient->scale, data, attributes.axis) : nullptr;
      Value* bias = AsWeights(patch, sub->operand(0), data, attributes.axis);
      return scale != nullptr && bias != nullptr &&
             patch.Commit(patch.Make(LayerNormalization{attributes}, {data, scale, bias}));
    }
  }
  return false;
}

template <typename Norm>
bool FuseNormAt(Graph& graph, Node& node) {
  if (!node.IsOneOf<Add, Mul, Div>() || !IsRankedFloat32(node.result())) return false;
  return FuseQuotient<Norm>(graph, node) || FuseWeights<Norm>(graph, node) ||
         (std::is_same_v<Norm, LayerNormalization> && FuseDistributed(graph, node));
}

}  // namespace

void FuseLayerNorm(Graph& graph) { RewriteEach(graph, FuseNormAt<LayerNormalization>); }
void FuseRmsNorm(Graph& graph) { RewriteEach(graph, FuseNormAt<RMSNormalization>); }

}  // namespace tensorsan
