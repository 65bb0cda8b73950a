#include "ops/activation.h"

#include <numbers>

#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

Term Positive(Term x) { return Apply("Greater", x, 0); }

Term Between(Term x, double low, double high) {
  return Apply("And", Apply("Greater", x, low), Apply("Less", x, high));
}

// The unused side of a choice must not overflow either.
Term ExpOfNegative(Term x) { return Apply("Exp", Apply("Min", x, 0)); }

void GiveLeaky(Backward& b, Term slope) { b.Give(0, Select(Positive(b.x()), b.dy(), b.dy() * slope)); }

void PReluRule(Backward& b) {
  const Term positive = Positive(b.x());
  if (b.Wants(0)) b.GiveBroadcast(0, Select(positive, b.dy(), b.dy() * b.x(1)));
  if (b.Wants(1)) b.GiveBroadcast(1, Drop(positive, b.dy() * b.x()));
}

void SeluRule(Backward& b) {
  const Term dy = b.dy() * b.op<Selu>().gamma;
  b.Give(0, Select(Positive(b.x()), dy, dy * (ExpOfNegative(b.x()) * b.op<Selu>().alpha)));
}

void SwishRule(Backward& b) {
  const Term x = b.x() * b.op<Swish>().alpha;
  const Term gate = Apply("Sigmoid", x);
  b.Give(0, b.dy() * (gate * (x * (1 - gate) + 1)));
}

void HardSwishRule(Backward& b) {
  const Term inner = Keep(Apply("Greater", b.x(), -3), b.dy() * (b.x() / 3 + 0.5));
  b.Give(0, Select(Apply("Less", b.x(), 3), inner, b.dy()));
}

void MishRule(Backward& b) {
  const Term gate = Apply("Tanh", Apply("Softplus", b.x()));
  b.Give(0, b.dy() * (gate + b.x() * Apply("Sigmoid", b.x()) * (1 - gate * gate)));
}

void GeluRule(Backward& b) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  // Beyond this the slope is 0 or 1 in any type, and a cube still fits float16.
  const Term x = b(Clip{}, {b.x(), Number(-12, b.x()), Number(12, b.x())});
  if (b.op<Gelu>().approximate == Gelu::Approximate::kNone) {
    const Term density = Apply("Exp", x * x * -0.5) * (inv_sqrtpi / sqrt2);
    return b.Give(0, b.dy() * (Apply("Erf", x * (1 / sqrt2)) * 0.5 + 0.5 + x * density));
  }
  constexpr double kScale = 2 * sqrt2 * inv_sqrtpi;
  constexpr double kCubic = 0.044715 * kScale;
  const Term square = x * x;
  const Term gate = Apply("Sigmoid", x * (square * kCubic + kScale));
  b.Give(0, b.dy() * (gate * (x * (1 - gate) * (square * (3 * kCubic) + kScale) + 1)));
}

// An element that is at a bound keeps its gradient.
void ClipRule(Backward& b) {
  Term dy = b.dy();
  if (b.x(2)) {
    const Term above = Apply("Greater", b.x(1) ? Apply("Max", b.x(), b.x(1)) : b.x(), b.x(2));
    if (b.Wants(2)) b.GiveBroadcast(2, Keep(above, dy));
    dy = Drop(above, dy);
  }
  if (b.x(1)) {
    const Term below = Apply("Less", b.x(), b.x(1));
    if (b.Wants(1)) b.GiveBroadcast(1, Keep(below, dy));
    dy = Drop(below, dy);
  }
  b.Give(0, ReshapedAs(dy, b.x()));
}

}  // namespace

void AddActivationRules(RuleTable& rules) {
  // It reads the result, so that the operand need not be kept.
  rules.Add("Relu", [](Backward& b) { b.Give(0, Keep(Positive(b.y()), b.dy())); });
  rules.Add("LeakyRelu", [](Backward& b) { GiveLeaky(b, Number(b.op<LeakyRelu>().alpha, b.x())); });
  rules.Add("PRelu", PReluRule);
  rules.Add("ThresholdedRelu", [](Backward& b) {
    b.Give(0, Keep(Apply("Greater", b.x(), b.op<ThresholdedRelu>().alpha), b.dy()));
  });
  rules.Add("Shrink", [](Backward& b) {
    b.Give(0, Keep(Apply("Greater", Apply("Abs", b.x()), b.op<Shrink>().lambd), b.dy()));
  });
  rules.Add("Elu", [](Backward& b) { GiveLeaky(b, ExpOfNegative(b.x()) * b.op<Elu>().alpha); });
  rules.Add("Celu",
            [](Backward& b) { GiveLeaky(b, Apply("Exp", Apply("Min", b.x(), 0) / b.op<Celu>().alpha)); });
  rules.Add("Selu", SeluRule);
  rules.Add("Sigmoid", [](Backward& b) { b.Give(0, b.dy() * (b.y() * (1 - b.y()))); });
  rules.Add("HardSigmoid",
            [](Backward& b) { b.Give(0, Keep(Between(b.y(), 0, 1), b.dy() * b.op<HardSigmoid>().alpha)); });
  rules.Add("Swish", SwishRule);
  rules.Add("HardSwish", HardSwishRule);
  rules.Add("Softplus", [](Backward& b) { b.Give(0, b.dy() * Apply("Sigmoid", b.x())); });
  rules.Add("Softsign", [](Backward& b) {
    const Term divisor = Apply("Abs", b.x()) + 1;
    b.Give(0, b.dy() / divisor / divisor);
  });
  rules.Add("Mish", MishRule);
  rules.Add("Gelu", GeluRule);
  rules.Add("Clip", ClipRule);
  rules.Add("Dropout", [](Backward& b) { b.Give(0, b.dy()); });
}

}  // namespace tensorsan
