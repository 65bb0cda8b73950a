#include "ops/normalization.h"

#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

void SoftmaxRule(Backward& b) {
  b.Give(0, b.y() * (b.dy() - SumOver(b.dy() * b.y(), {b.op<Softmax>().axis})));
}

void LogSoftmaxRule(Backward& b) {
  b.Give(0, b.dy() - Apply("Exp", b.y()) * SumOver(b.dy(), {b.op<LogSoftmax>().axis}));
}

// Data brought to a mean square of one along some axes, in at least float32.
class Standardized {
 public:
  Standardized(Term x, Integers axes, float epsilon, bool centered)
      : axes_(std::move(axes)), centered_(centered) {
    const Term deviation = Centered(Widened(x));
    factor_ = Apply("Reciprocal", Apply("Sqrt", MeanOver(deviation * deviation, axes_) + epsilon));
    value_ = deviation * factor_;
  }

  Term value() const { return value_; }
  Term Pull(Term cotangent) const {
    return (Centered(cotangent) - value_ * MeanOver(cotangent * value_, axes_)) * factor_;
  }

 private:
  Term Centered(Term x) const { return centered_ ? x - MeanOver(x, axes_) : x; }

  Integers axes_;
  bool centered_;
  Term factor_;
  Term value_;
};

// For x, scale and bias, which are operands 0 to 2. `dy` and `scale` are laid out for `standard`.
void GiveNormalized(Backward& b, const Standardized& standard, Term dy, Term scale) {
  const Term value = standard.value();
  dy = CastAs(dy, value);
  const auto give = [&](size_t operand, Term gradient) {
    b.Give(operand, CastAs(ReshapedAs(gradient, b.x(operand)), b.x(operand)));
  };
  if (b.Wants(0)) give(0, standard.Pull(dy * CastAs(scale, value)));
  if (b.Wants(1)) give(1, SumAs(dy * value, scale));
  if (b.Wants(2)) give(2, SumAs(dy, b.node().As<LayerNormalization>() != nullptr ? b.x(2) : scale));
}

void RefuseStatistics(Backward& b) {
  if (b.Has(1) || b.Has(2)) FailWithoutRule("the statistics that a norm gives");
}

template <typename Norm, bool kCentered>
void LayerRule(Backward& b) {
  RefuseStatistics(b);
  const Norm& norm = b.op<Norm>();
  const Integers axes = norm.axis < 0 ? AxesFrom(norm.axis, 0) : AxesFrom(norm.axis, b.x().rank());
  GiveNormalized(b, Standardized(b.x(), axes, norm.epsilon, kCentered), b.dy(), b.x(1));
}

Term PerChannel(Backward& b, size_t operand) {
  return Unsqueezed(b.x(operand), AxesFrom(1, b.x().rank() - 1));
}

void BatchRule(Backward& b) {
  RefuseStatistics(b);
  const BatchNormalization& norm = b.op<BatchNormalization>();
  Integers others = AxesFrom(2, b.x().rank());
  others.insert(others.begin(), 0);
  if (norm.training_mode)
    return GiveNormalized(b, Standardized(b.x(), others, norm.epsilon, true), b.dy(), PerChannel(b, 1));
  const Term dy = Widened(b.dy());
  const auto operand = [&](size_t i) { return CastAs(PerChannel(b, i), dy); };
  const auto give = [&](size_t i, Term gradient) {
    if (b.Wants(i)) b.Give(i, CastAs(ReshapedAs(gradient, b.x(i)), b.x(i)));
  };
  const Term inverse = Apply("Reciprocal", Apply("Sqrt", operand(4) + norm.epsilon));
  const Term factor = operand(1) * inverse;
  const Term sum = ReshapedAs(SumOver(dy, others), factor);
  const Term moment = ReshapedAs(SumOver(dy * (CastAs(b.x(), dy) - operand(3)), others), factor) * inverse;
  give(0, dy * factor);
  give(1, moment);
  give(2, sum);
  give(3, -sum * factor);
  give(4, moment * factor * inverse * -0.5);
}

void InstanceRule(Backward& b) {
  const Standardized standard(b.x(), AxesFrom(2, b.x().rank()), b.op<InstanceNormalization>().epsilon, true);
  GiveNormalized(b, standard, b.dy(), PerChannel(b, 1));
}

void GroupRule(Backward& b) {
  const GroupNormalization& norm = b.op<GroupNormalization>();
  const Term x = b.x();
  const Term groups = b.List({norm.num_groups});
  const Term sizes =
      Join({SizeAlong(x, 0), groups, SizeAlong(x, 1) / groups, ProductOfSizes(x, AxesFrom(2, x.rank()))});
  GiveNormalized(b, Standardized(Reshaped(x, sizes), {2, 3}, norm.epsilon, true), Reshaped(b.dy(), sizes),
                 Reshaped(b.x(1), b.List({norm.num_groups, -1, 1})));
}

void LpRule(Backward& b) {
  const LpNormalization& op = b.op<LpNormalization>();
  const Term slope = op.p == 1 ? Apply("Sign", b.x()) : b.y();  // Of the norm.
  const Term norm = SumOver(b.x() * slope, {op.axis});
  const Term is_zero = Apply("Equal", norm, 0);
  b.Give(0,
         Drop(is_zero, b.dy() - slope * SumOver(b.dy() * b.y(), {op.axis})) / (norm + CastAs(is_zero, norm)));
}

// Each channel becomes the sum of itself and so many neighbours.
Term SumOfNeighbours(Term x, int64_t before, int64_t after) {
  Speller& s = *x.speller;
  if (x.dim(1).is_constant()) {
    before = std::min(before, x.dim(1).constant());
    after = std::min(after, x.dim(1).constant());
  }
  constexpr int64_t kMostNeighbours = 4096;
  if (before + after > kMostNeighbours) FailWithoutRule("a window of so many channels");
  const Term padded = Padded(x, 1, s.List({before}), s.List({after}));
  Term sum = x;
  for (int64_t first = 0; first <= before + after; ++first) {
    const Term start = s.List({first});
    if (first != before) sum = sum + Sliced(padded, 1, start, start + SizeAlong(x, 1));
  }
  return ReshapedAs(sum, x);
}

void LrnRule(Backward& b) {
  const LRN& op = b.op<LRN>();
  const double weight = op.alpha / static_cast<double>(op.size);
  const Term base = SumOfNeighbours(b.x() * b.x(), (op.size - 1) / 2, op.size / 2) * weight + op.bias;
  const Term pull = SumOfNeighbours(b.dy() * b.y() / base, op.size / 2, (op.size - 1) / 2);
  b.Give(0, b.dy() * Apply("Pow", base, -op.beta) - b.x() * pull * (2 * weight * op.beta));
}

}  // namespace

void AddNormalizationRules(RuleTable& rules) {
  rules.Add("Softmax", SoftmaxRule);
  rules.Add("LogSoftmax", LogSoftmaxRule);
  rules.Add("LayerNormalization", LayerRule<LayerNormalization, true>);
  rules.Add("RMSNormalization", LayerRule<RMSNormalization, false>);
  rules.Add("BatchNormalization", BatchRule);
  rules.Add("InstanceNormalization", InstanceRule);
  rules.Add("GroupNormalization", GroupRule);
  rules.Add("LpNormalization", LpRule);
  rules.Add("LRN", LrnRule);
}

}  // namespace tensorsan
