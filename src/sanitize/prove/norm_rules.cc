#include <cmath>

#include "ops/normalization.h"
#include "sanitize/prove/rules.h"

namespace tensorsan {
namespace {

// The elements from `axis` on, if they are the same in every run.
std::optional<int64_t> TrailingSize(const TensorType& type, int64_t axis) {
  if (!type.shape) return std::nullopt;
  const Dim size = Product({type.dims().begin() + NormalizeAxis(axis, type.rank()), type.dims().end()});
  return size.is_constant() ? std::optional(size.constant()) : std::nullopt;
}

bool IsLastAxis(const TensorType& type, int64_t axis) {
  return axis == -1 || (type.shape && axis == type.rank() - 1);
}

// Whatever the data, `terms` numbers over their root mean square have a length of at most sqrt(terms).
Bounds Normalized(const Bounds& x, double terms, float epsilon, std::optional<int64_t> row,
                  const Bounds& scale, const Bounds& bias) {
  // The data, the scale and the bias each cost a few roundings.
  const auto loose = [](const Interval& lane) { return Widened(lane, 0x1p-20); };
  Bounds out = Shifted(
      Scaled(WithinRadius(std::sqrt(terms) * (1 + 2 * SumError(terms) + 0x1p-20), row), scale.Map(loose)),
      bias.Map(loose));
  const double spread = 2 * x.hull().magnitude();
  if (spread * spread * terms > kSafeInFloat32) out.doubt = kInnerOverflow;
  if (!(epsilon >= 0x1p-120)) out.doubt = "has no epsilon to keep its divisor from zero";
  return out;
}

std::optional<Bounds> LayerNorm(const Node& node, const OperandBounds& in, const LayerAttributes& layer) {
  const TensorType& type = node.operand(0)->type;
  const bool by_row = IsLastAxis(type, layer.axis);
  std::optional<int64_t> size = TrailingSize(type, layer.axis);
  if (!size && by_row && KnownSize(node.operand(1)->type, -1) > 1)
    size = KnownSize(node.operand(1)->type, -1);
  Bounds out = Normalized(in[0], static_cast<double>(size.value_or(kMostOpenTerms)), layer.epsilon,
                          by_row ? size : std::nullopt, in[1],
                          node.operand(2) != nullptr ? in[2] : Bounds::Of(Interval::Point(0)));
  const auto& results = node.results();
  if (std::any_of(results.begin() + 1, results.end(),
                  [](const Value* value) { return !value->uses().empty(); })) {
    return std::nullopt;
  }
  return out;
}

std::optional<Bounds> GroupNorm(const Node& node, const OperandBounds& in, float epsilon,
                                std::optional<int64_t> groups) {
  const TensorType& type = node.operand(0)->type;
  if (!type.shape || type.rank() < 3) return std::nullopt;
  const std::optional<int64_t> size = TrailingSize(type, groups ? 1 : 2);
  const auto terms = static_cast<double>(size ? *size / groups.value_or(1) : kMostOpenTerms);
  return Normalized(in[0], terms, epsilon, std::nullopt, Bounds::Of(in[1].hull()), Bounds::Of(in[2].hull()));
}

std::optional<Bounds> BatchNorm(const Node& node, const OperandBounds& in, const BatchNormalization& norm) {
  const TensorType& type = node.operand(0)->type;
  if (norm.training_mode) return std::nullopt;
  const bool by_channel = type.shape && type.rank() >= 2;
  const int64_t channels = by_channel ? std::ssize(in[1].lanes) : 1;
  const int64_t axis = by_channel ? 1 - type.rank() : -1;
  Bounds out{.lanes = in[0].Along(axis, channels), .axis = axis};
  const std::vector<Interval> scale = in[1].Along(-1, channels);
  const std::vector<Interval> bias = in[2].Along(-1, channels);
  const std::vector<Interval> mean = in[3].Along(-1, channels);
  const std::vector<Interval> variance = in[4].Along(-1, channels);
  for (int64_t c = 0; c < channels; ++c) {
    const Interval square = variance[c] + Interval::Point(norm.epsilon);
    if (!(square.low > 0x1p-120)) return Bounds::Of(Interval::Anything());
    const Interval factor = scale[c] / Interval{std::sqrt(square.low), std::sqrt(square.high)};
    const double magnitudes =
        (out.lanes[c].magnitude() + mean[c].magnitude()) * factor.magnitude() + bias[c].magnitude();
    if (std::max(magnitudes, factor.magnitude()) > kSafeInFloat32) return Bounds{.doubt = kInnerOverflow};
    out.lanes[c] = Widened((out.lanes[c] - mean[c]) * factor + bias[c], 0, magnitudes * 0x1p-20);
  }
  return out;
}

}  // namespace

std::optional<Bounds> BoundSoftmax(const Node& node, const OperandBounds& in) {
  const SoftmaxAttributes* softmax = node.As<Softmax>();
  if (softmax == nullptr) softmax = node.As<LogSoftmax>();
  if (softmax == nullptr) return std::nullopt;
  const TensorType& type = node.operand(0)->type;
  const Interval x = in[0].hull();
  const double terms = std::max(MostTerms(type, softmax->axis), 1.0);
  const double error = 2 * SumError(terms) + 0x1p-16;
  // A row that is all -inf, or holds +inf, has no softmax.
  const bool nan = !x.bounded();
  if (node.As<LogSoftmax>() != nullptr) {
    return Bounds::Of(
        Widened({nan ? -kUnlimited : x.low - x.high - std::log(terms), 0, nan}, 0x1p-20, error));
  }
  Bounds out = Bounds::Of({0, 1, nan});
  if (IsLastAxis(type, softmax->axis)) out.row_sum = 1 + error;
  return out;
}

std::optional<Bounds> BoundNorm(const Node& node, const OperandBounds& in) {
  if (const auto* norm = node.As<LayerNormalization>()) return LayerNorm(node, in, *norm);
  if (const auto* norm = node.As<RMSNormalization>()) return LayerNorm(node, in, *norm);
  if (const auto* norm = node.As<InstanceNormalization>())
    return GroupNorm(node, in, norm->epsilon, std::nullopt);
  if (const auto* norm = node.As<GroupNormalization>())
    return GroupNorm(node, in, norm->epsilon, norm->num_groups);
  if (const auto* norm = node.As<BatchNormalization>()) return BatchNorm(node, in, *norm);
  if (const auto* norm = node.As<LpNormalization>()) {
    const TensorType& type = node.operand(0)->type;
    const double terms = MostTerms(type, norm->axis);
    if (std::pow(in[0].hull().magnitude(), 2) * terms > kSafeInFloat32)
      return Bounds{.doubt = kInnerOverflow};
    return WithinRadius(1 + SumError(terms),
                        IsLastAxis(type, norm->axis) ? KnownSize(type, -1) : std::nullopt);
  }
  if (const auto* norm = node.As<LRN>();
      norm != nullptr && norm->bias > 0 && norm->alpha >= 0 && norm->beta >= 0) {
    if (std::pow(in[0].hull().magnitude(), 2) * norm->size > kSafeInFloat32)
      return Bounds{.doubt = kInnerOverflow};
    return Bounds::Of(
        Widened(in[0].hull() * Interval{0, std::pow(double{norm->bias}, -norm->beta)}, 0x1p-16));
  }
  return std::nullopt;
}

}  // namespace tensorsan
