#include <cmath>

#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/reduction.h"
#include "ops/unary.h"
#include "sanitize/prove/rules.h"

namespace tensorsan {
namespace {

using Stage = NormStep::Stage;
using Span = NormStep::Span;

// Covers a kernel's own error in a root or a power.
constexpr double kNearlyOne = 1 - 0x1p-16;

bool IsAt(const Bounds& value, Stage stage) { return value.norm_step && value.norm_step->stage == stage; }

double LeastPositive(ElementType type) {
  return type == ElementType::kF16 ? 0x1p-24 : std::numeric_limits<double>::denorm_min();
}

// The step without its deficit, which a value above zero makes up for. It is for a divisor: where that is
// zero, the node fails, and nothing is claimed.
std::optional<NormStep> Settled(const Bounds& value) {
  if (value.hull().low < 0) return std::nullopt;
  NormStep step = *value.norm_step;
  step.factor /= 1 + step.deficit / std::max({value.hull().low, step.least, LeastPositive(value.element)});
  step.deficit = 0;
  return step;
}

std::optional<NormStep> Rooted(const Bounds& square) {
  if (!IsAt(square, Stage::kSquare) || square.hull().low < 0) return std::nullopt;
  NormStep step = square.hull().low > 0 ? *Settled(square) : *square.norm_step;
  step.stage = Stage::kRoot;
  step.factor = std::sqrt(step.factor) * kNearlyOne;
  step.deficit = std::sqrt(step.deficit);
  step.least = std::sqrt(LeastPositive(square.element)) * 0.99;
  return step;
}

std::optional<NormStep> Inverted(const Bounds& value, Stage from) {
  std::optional<NormStep> step = IsAt(value, from) ? Settled(value) : std::nullopt;
  if (!step) return step;
  step->factor = (from == Stage::kSquare ? std::sqrt(step->factor) : step->factor) * kNearlyOne;
  step->stage = Stage::kInverse;
  return step;
}

std::optional<NormStep> Summed(const Node& node, const ReduceAttributes& reduce, const OperandBounds& in,
                               NormStep step, bool mean) {
  if (!reduce.keepdims || step.span != Span::kElement) return std::nullopt;
  const ReducedSpan span = SpanOfReduction(node, reduce, in);
  if (span.terms < 1 || SumError(span.terms) > 0.5) return std::nullopt;
  step.span = span.is_last_axis ? Span::kRow : Span::kSeveral;
  step.factor *= (1 - SumError(span.terms)) / (mean ? span.terms : 1);
  step.deficit *= mean ? 1 : span.terms;
  return step;
}

std::optional<NormStep> NextStep(const Node& node, const OperandBounds& in) {
  const Bounds& x = in[0];
  const auto is_power = [&](double exponent) {
    return node.As<Pow>() != nullptr && in[1].hull() == Interval::Point(exponent);
  };
  if (is_power(2) || (node.As<Mul>() != nullptr && x.identity == in[1].identity))
    return NormStep{.x = x.identity};
  if (node.As<Sqrt>() != nullptr || is_power(0.5)) return Rooted(x);
  if (is_power(-0.5)) return Inverted(x, Stage::kSquare);
  if (node.As<Reciprocal>() != nullptr) return Inverted(x, Stage::kRoot);
  if (node.As<Div>() != nullptr && x.hull() == Interval::Point(1)) return Inverted(in[1], Stage::kRoot);
  if (const auto* reduce = node.As<ReduceL2>()) {
    // Squares that are lost to underflow inside it are worth less than this.
    return Summed(node, *reduce, in, {.stage = Stage::kRoot, .x = x.identity, .deficit = 0x1p-63}, false);
  }
  if (IsAt(x, Stage::kSquare) && x.hull().low >= 0) {
    if (const auto* reduce = node.As<ReduceMean>()) return Summed(node, *reduce, in, *x.norm_step, true);
    if (const auto* reduce = node.As<ReduceSum>()) return Summed(node, *reduce, in, *x.norm_step, false);
  }
  // These only raise the value: an epsilon is added, or serves as a floor.
  const bool floors =
      node.As<Maximum>() != nullptr ||
      (node.As<Clip>() != nullptr && (node.operand(2) == nullptr || in[2].hull().low >= x.hull().high));
  if (!floors && node.As<Add>() == nullptr) return std::nullopt;
  for (size_t i = 0; i < (node.As<Clip>() != nullptr ? 1 : in.size()); ++i) {
    if (!in[i].norm_step || IsAt(in[i], Stage::kInverse) || in[i].norm_step->span == Span::kElement) continue;
    NormStep step = *in[i].norm_step;
    step.least = 0;
    if (!floors) step.deficit = std::max(step.deficit - in[1 - i].hull().low, 0.0);
    return step;
  }
  return std::nullopt;
}

// If the node divides x by its own size, the step that gave the size.
std::optional<NormStep> FinalStep(const Node& node, const OperandBounds& in) {
  const auto joins = [&](size_t x, Stage stage) {
    return IsAt(in[1 - x], stage) && in[1 - x].norm_step->x == in[x].identity;
  };
  if (node.As<Div>() != nullptr && joins(0, Stage::kRoot)) return Settled(in[1]);
  if (node.As<Mul>() == nullptr) return std::nullopt;
  if (joins(0, Stage::kInverse)) return in[1].norm_step;
  return joins(1, Stage::kInverse) ? in[0].norm_step : std::nullopt;
}

}  // namespace

Bounds WithinRadius(double radius, std::optional<int64_t> length) {
  Bounds out = Bounds::Of(Interval::Around(radius));
  if (length > 1 && length <= kMostOpenTerms) {
    out.ball = Ball{std::vector(*length, radius), std::vector(*length, Interval::Point(0))};
  }
  return out;
}

Bounds Scaled(const Bounds& x, const Bounds& factor) {
  Bounds out = Combine(x, factor, [](const Interval& a, const Interval& b) { return a * b; });
  if (!x.ball || !factor.hull().bounded()) return out;
  Ball& ball = out.ball.emplace(*x.ball);
  const std::vector<Interval> factors = factor.Along(-1, std::ssize(ball.scale));
  for (size_t i = 0; i < factors.size(); ++i) {
    const double middle = (factors[i].low + factors[i].high) / 2;
    ball.offset[i] =
        Widened(ball.offset[i] * factors[i], 0, std::fabs(ball.scale[i]) * (factors[i].high - middle));
    ball.scale[i] *= middle;
  }
  return out;
}

Bounds Shifted(const Bounds& x, const Bounds& term) {
  Bounds out = Combine(x, term, [](const Interval& a, const Interval& b) { return a + b; });
  if (!x.ball || !term.hull().bounded()) return out;
  Ball& ball = out.ball.emplace(*x.ball);
  const std::vector<Interval> terms = term.Along(-1, std::ssize(ball.scale));
  for (size_t i = 0; i < terms.size(); ++i) ball.offset[i] = ball.offset[i] + terms[i];
  return out;
}

void Relate(const Node& node, const OperandBounds& in, Bounds& out) {
  if (in.empty() || !IsFloat(in[0].element)) return;
  if (node.IsOneOf<Div, Reciprocal>() && in.back().hull().Contains(0)) out.doubt = "may divide by zero";
  const std::optional<NormStep> last = FinalStep(node, in);
  if (!last || !(last->factor > 0)) {
    if (!out.norm_step) out.norm_step = NextStep(node, in);
    return;
  }
  const double radius = 1 / (last->factor * kNearlyOne);
  for (Interval& lane : out.lanes) lane = Clamped(lane, Interval::Around(radius));
  const TensorType& x = node.operand(in[0].identity == last->x ? 0 : 1)->type;
  if (last->span == Span::kRow) out.ball = WithinRadius(radius, KnownSize(x, -1)).ball;
}

}  // namespace tensorsan
