#include <cmath>

#include "ops/pooling.h"
#include "ops/ranking.h"
#include "ops/recurrent.h"
#include "ops/reduction.h"
#include "ops/resize.h"
#include "sanitize/prove/rules.h"

namespace tensorsan {
namespace {

constexpr Interval kZero{0, 0};

// Rounding is monotonic, so a sum of terms that share a sign keeps it.
Interval SumOf(const Interval& x, const ReducedSpan& span) {
  if (x.magnitude() * span.terms > kSafeInFloat32) return {};
  return Widened(x * Interval{span.known ? span.terms : 1, std::max(span.terms, span.known ? 0.0 : 1.0)},
                 SumError(span.terms));
}

Interval MeanOf(const Interval& x, double terms) {
  return x.magnitude() * terms > kSafeInFloat32 ? Interval() : Widened(x, SumError(terms));
}

Interval LogOf(const Interval& x) {
  return x.low < 0 || x.nan ? Interval::Anything()
                            : Widened({std::log(x.low), std::log(x.high)}, 0x1p-16, 0x1p-16);
}

Interval Reduced(ReduceKind kind, const Interval& x, const ReducedSpan& span, bool may_be_empty) {
  using enum ReduceKind;
  const auto sum = [&](const Interval& term) { return SumOf(may_be_empty ? Hull(term, kZero) : term, span); };
  const auto squares = [&] {
    return sum(Clamped(Widened(Absolute(x) * Absolute(x), 0, 0x1p-126), {0, kUnlimited}));
  };
  if (kind == kSum) return sum(x);
  if (kind == kL1) return sum(Absolute(x));
  if (kind == kSumSquare) return squares();
  if (kind == kLogSum) return LogOf(sum(x));
  if (kind == kL2)
    return !squares().bounded() ? squares() : Interval{std::sqrt(squares().low), std::sqrt(squares().high)};
  if (kind == kProd)
    return Widened(Interval::Around(std::pow(std::max(x.magnitude(), 1.0), span.terms)),
                   SumError(span.terms));
  if (may_be_empty) return Interval::Anything();
  if (kind == kMean) return MeanOf(x, span.terms);
  if (kind == kLogSumExp)
    return Widened(x + Interval{0, std::log(span.terms)}, 0x1p-16, SumError(span.terms) + 0x1p-16);
  return x;
}

template <typename T>
bool TryReduce(const Node& node, const OperandBounds& in, std::optional<Bounds>& out) {
  const T* reduce = node.As<T>();
  if (reduce == nullptr) return false;
  const ReducedSpan span = SpanOfReduction(node, *reduce, in);
  // An integer mean is wrong if its sum wraps.
  if (!IsFloat(in[0].element) && in[0].hull().magnitude() * span.terms > 0x1p62) return false;
  const bool may_be_empty = span.terms == 0 || (in[0].may_be_empty && !span.known);
  const Bounds x = span.keeps_lanes ? in[0] : Bounds::Of(in[0].hull());
  out = x.Map([&](const Interval& lane) { return Reduced(T::kKind, lane, span, may_be_empty); });
  return true;
}

// A pool keeps the channels apart, and mixes positions.
Bounds ByChannel(const Node& node, const Bounds& x) {
  const TensorType& type = node.operand(0)->type;
  return type.shape && x.axis == 1 - type.rank() ? x : Bounds::Of(x.hull());
}

bool IsPadded(const PoolAttributes& pool) {
  return pool.pads_to_same() || std::ranges::any_of(pool.pads, [](int64_t pad) { return pad != 0; });
}

bool MayHoldOnlyPadding(const PoolAttributes& pool, const Bounds& x) {
  if (!IsPadded(pool)) return false;
  for (size_t i = 0; i < pool.pads.size(); ++i) {
    if (pool.kernel_shape.empty() || pool.pads[i] >= pool.kernel_shape[i % pool.kernel_shape.size()])
      return true;
  }
  return x.may_be_empty || std::ranges::any_of(pool.dilations, [](int64_t dilation) { return dilation > 1; });
}

std::optional<Bounds> Pooled(const Node& node, const Bounds& data) {
  if (!node.IsOneOf<MaxPool, AveragePool, GlobalAveragePool, GlobalMaxPool>()) return std::nullopt;
  const Bounds x = ByChannel(node, data);
  if (const auto* pool = node.As<MaxPool>()) {
    // Such a window gives the lowest value of the type that the kernel works in.
    const double lowest =
        -LargestFinite(data.element == ElementType::kF64 ? data.element : ElementType::kF32);
    const bool bare = MayHoldOnlyPadding(*pool, data);
    return x.Map([&](const Interval& lane) { return bare ? Hull(lane, Interval::Point(lowest)) : lane; });
  }
  if (const auto* pool = node.As<AveragePool>()) {
    const auto terms = static_cast<double>(ElementCount(pool->kernel_shape));
    return x.Map(
        [&](const Interval& lane) { return MeanOf(IsPadded(*pool) ? Hull(lane, kZero) : lane, terms); });
  }
  const TensorType& type = node.operand(0)->type;
  double terms = kMostOpenTerms;
  bool may_be_empty = data.may_be_empty;
  if (type.shape && type.rank() >= 2) {
    const Dim positions = Product({type.dims().begin() + 2, type.dims().end()});
    if (positions.is_constant()) terms = static_cast<double>(positions.constant());
    may_be_empty &= !positions.is_constant() || terms == 0;
  }
  if (may_be_empty) return Bounds::Of(Interval::Anything());
  return x.Map([&](const Interval& lane) { return MeanOf(lane, terms); });
}

// With the usual gates, the hidden state stays within -1 and 1 or its first value, and a cell gains at most 1
// a step.
std::optional<Bounds> Recurrent(const Node& node, const OperandBounds& in, const RecurrentAttributes& layer) {
  const auto is_bounded = [](const std::string& name) { return name == "Sigmoid" || name == "Tanh"; };
  const bool usual = node.As<GRU>() != nullptr ? layer.activations.empty()
                                               : std::ranges::all_of(layer.activations, is_bounded);
  if (!usual || (node.As<LSTM>() != nullptr && node.As<LSTM>()->input_forget)) return std::nullopt;
  double first = 0;
  for (size_t i = 0; i < in.size(); ++i) {
    if (node.operand(i) == nullptr || i == 4) continue;
    if (in[i].hull().magnitude() > 1e12) return Bounds{.doubt = kInnerOverflow};
    if (i == 5 || i == 6) first = std::max(first, in[i].hull().magnitude());
  }
  const double steps = MostTerms(node.operand(0)->type, layer.layout ? 1 : 0);
  const bool gives_cell = node.results().size() > 2 && !node.result(2)->uses().empty();
  const double reach = gives_cell ? first + std::max(steps, 1.0) : std::max(first, 1.0);
  return Bounds::Of(Widened(Interval::Around(reach), SumError(4 * steps)));
}

}  // namespace

ReducedSpan SpanOfReduction(const Node& node, const ReduceAttributes& reduce, const OperandBounds& in) {
  const TensorType& type = node.operand(0)->type;
  const Tensor listed = node.operand(1) != nullptr ? node.operand(1)->type.KnownValue() : Tensor();
  if (!type.shape || (node.operand(1) != nullptr && !listed)) {
    const std::optional<Shape> shape = type.StaticShape();
    return {.terms = static_cast<double>(shape ? ElementCount(*shape) : kMostOpenTerms), .known = false};
  }
  const std::vector<int64_t> axes = reduce.Resolve(type.rank(), listed);
  ReducedSpan span{.is_last_axis = axes == std::vector{type.rank() - 1}, .keeps_lanes = true};
  for (const int64_t axis : axes) {
    const std::optional<int64_t> size = KnownSize(type, axis);
    span.terms *= static_cast<double>(size.value_or(1));
    span.known &= size.has_value();
    const int64_t from_end = axis - type.rank();
    span.keeps_lanes &= from_end < in[0].axis || (from_end > in[0].axis && reduce.keepdims);
  }
  if (!span.known && span.terms > 0) span.terms = std::max<double>(span.terms, kMostOpenTerms);
  return span;
}

std::optional<Bounds> BoundReduction(const Node& node, const OperandBounds& in) {
  std::optional<Bounds> out;
  if (TryReduce<ReduceSum>(node, in, out) || TryReduce<ReduceMean>(node, in, out) ||
      TryReduce<ReduceMax>(node, in, out) || TryReduce<ReduceMin>(node, in, out) ||
      TryReduce<ReduceProd>(node, in, out) || TryReduce<ReduceL1>(node, in, out) ||
      TryReduce<ReduceL2>(node, in, out) || TryReduce<ReduceSumSquare>(node, in, out) ||
      TryReduce<ReduceLogSum>(node, in, out) || TryReduce<ReduceLogSumExp>(node, in, out)) {
    return out;
  }
  if (node.As<CumSum>() != nullptr) {
    const TensorType& type = node.operand(0)->type;
    if (in[1].exact.size() != 1) return std::nullopt;
    return Bounds::Of(SumOf(Hull(in[0].hull(), kZero), {.terms = MostTerms(type, in[1].exact.IntegerAt(0))}));
  }
  if (const auto* resize = node.As<Resize>(); resize != nullptr && resize->mode != Resize::Mode::kCubic) {
    const Interval x = Hull(in[0].hull(), Interval::Point(resize->extrapolation_value));
    return Bounds::Of(resize->mode == Resize::Mode::kNearest ? x : Widened(Hull(x, kZero), 0x1p-10));
  }
  if (node.As<Hardmax>() != nullptr) return Bounds::Of({0, 1});
  if (const auto* layer = node.As<RNN>()) return Recurrent(node, in, *layer);
  if (const auto* layer = node.As<GRU>()) return Recurrent(node, in, *layer);
  if (const auto* layer = node.As<LSTM>()) return Recurrent(node, in, *layer);
  return in.empty() ? std::nullopt : Pooled(node, in[0]);
}

}  // namespace tensorsan
