#include <cmath>

#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/cast.h"
#include "ops/generators.h"
#include "ops/guard.h"
#include "ops/logic.h"
#include "ops/quantization.h"
#include "ops/stop_gradient.h"
#include "ops/unary.h"
#include "sanitize/prove/rules.h"

namespace tensorsan {
namespace {

// Far more than the error of a float32 kernel for a function such as exp or erf.
constexpr double kFunctionError = 0x1p-16;
constexpr double kLeastNormal = 0x1p-126;

// A function that is monotonic on either side of `turn`.
struct Curve {
  Interval domain;
  Interval range;  // No kernel leaves it.
  double turn = 0;
  double absolute_error = kFunctionError;
  double relative_error = kFunctionError;
  bool takes_infinity = true;
};

constexpr Curve kExactCurve{.absolute_error = 0, .relative_error = 0};
constexpr Interval kNotNegative{0, kUnlimited};

Interval OverCurve(const Interval& x, const Curve& curve, FunctionRef<double(double)> function) {
  if (!curve.takes_infinity && !x.bounded()) return Interval::Anything();
  const Interval inside = Clamped(x, curve.domain);
  Interval y{kUnlimited, -kUnlimited, inside != x};
  for (const double point : {inside.low, inside.high, std::clamp(curve.turn, inside.low, inside.high)}) {
    const double value = function(point);
    if (std::isnan(value)) return Interval::Anything();
    y = Hull(y, Interval::Point(value));
  }
  return Clamped(Widened(y, curve.relative_error, curve.absolute_error), curve.range);
}

template <typename T>
bool TryCurve(const Node& node, const Bounds& x, const Curve& curve, std::optional<Bounds>& out) {
  const T* op = node.As<T>();
  if (op == nullptr) return false;
  out = x.Map(
      [&](const Interval& lane) { return OverCurve(lane, curve, [&](double at) { return op->Apply(at); }); });
  return true;
}

std::optional<Bounds> BoundCurve(const Node& node, const Bounds& x) {
  std::optional<Bounds> out;
  const auto dips_at = [](double turn) { return Curve{.turn = turn, .takes_infinity = false}; };
  const auto over = [](const Interval& domain) { return Curve{.domain = domain}; };
  const Curve positive{.range = kNotNegative, .absolute_error = kLeastNormal};
  const auto* swish = node.As<Swish>();
  const bool found =
      TryCurve<Relu>(node, x, kExactCurve, out) || TryCurve<Neg>(node, x, kExactCurve, out) ||
      TryCurve<Abs>(node, x, kExactCurve, out) || TryCurve<Sign>(node, x, kExactCurve, out) ||
      TryCurve<Floor>(node, x, kExactCurve, out) || TryCurve<Ceil>(node, x, kExactCurve, out) ||
      TryCurve<Round>(node, x, kExactCurve, out) || TryCurve<Exp>(node, x, positive, out) ||
      TryCurve<Sigmoid>(node, x, {.range = {0, 1}, .absolute_error = kLeastNormal}, out) ||
      TryCurve<HardSigmoid>(node, x, {.range = {0, 1}}, out) ||
      TryCurve<Softplus>(node, x, {.range = kNotNegative}, out) ||
      TryCurve<Sqrt>(node, x, {.domain = kNotNegative, .absolute_error = 0}, out) ||
      TryCurve<Tanh>(node, x, {.range = {-1, 1}}, out) || TryCurve<Erf>(node, x, {.range = {-1, 1}}, out) ||
      TryCurve<Log>(node, x, over(kNotNegative), out) ||
      TryCurve<Log1p>(node, x, over({-1, kUnlimited}), out) || TryCurve<Asin>(node, x, over({-1, 1}), out) ||
      TryCurve<Acos>(node, x, over({-1, 1}), out) || TryCurve<Atanh>(node, x, over({-1, 1}), out) ||
      TryCurve<Acosh>(node, x, over({1, kUnlimited}), out) || TryCurve<Atan>(node, x, {}, out) ||
      TryCurve<Asinh>(node, x, {}, out) || TryCurve<Sinh>(node, x, {}, out) ||
      TryCurve<Cosh>(node, x, {}, out) || TryCurve<Expm1>(node, x, {}, out) ||
      TryCurve<Softsign>(node, x, {}, out) || TryCurve<LeakyRelu>(node, x, {}, out) ||
      TryCurve<Elu>(node, x, {}, out) || TryCurve<Celu>(node, x, {}, out) ||
      TryCurve<Selu>(node, x, {}, out) || TryCurve<Gelu>(node, x, dips_at(-0.752), out) ||
      TryCurve<HardSwish>(node, x, dips_at(-1.5), out) || TryCurve<Mish>(node, x, dips_at(-1.19243), out) ||
      (swish != nullptr && swish->alpha >= 1 &&
       TryCurve<Swish>(node, x, dips_at(-1.278465 / swish->alpha), out));
  return found ? out : std::nullopt;
}

Interval Power(const Interval& base, const Interval& exponent) {
  if (exponent == Interval::Point(2)) return Absolute(base) * Absolute(base);
  if (!base.bounded() || !exponent.bounded()) return Interval::Anything();
  const bool whole = exponent.low == exponent.high && exponent.low == std::floor(exponent.low);
  if ((base.low < 0 && !whole) || (base.Contains(0) && exponent.low < 0)) {
    return {-kUnlimited, kUnlimited, base.low < 0 && !whole};
  }
  Interval y{kUnlimited, -kUnlimited};
  for (const double b : {base.low, base.high, std::clamp(0.0, base.low, base.high)}) {
    for (const double e : {exponent.low, exponent.high}) y = Hull(y, Interval::Point(std::pow(b, e)));
  }
  const Interval wide = Widened(y, kFunctionError, kLeastNormal);
  return y.low >= 0 ? Clamped(wide, kNotNegative) : wide;
}

Interval Greatest(const Interval& a, const Interval& b) {
  return {std::max(a.low, b.low), std::max(a.high, b.high)};
}
Interval Least(const Interval& a, const Interval& b) { return -Greatest(-a, -b); }

Interval Truth(bool always, bool ever) { return {always ? 1.0 : 0.0, ever ? 1.0 : 0.0}; }
Interval Negation(const Interval& x) { return Interval::Point(1) - x; }
Interval IsLess(const Interval& a, const Interval& b) { return Truth(a.high < b.low, a.low < b.high); }
Interval IsEqual(const Interval& a, const Interval& b) {
  return Negation(Greatest(IsLess(a, b), IsLess(b, a)));
}

using PairRule = Interval (*)(const Interval&, const Interval&);

PairRule RuleForPair(const Node& node) {
  using I = const Interval&;
  if (node.As<Div>() != nullptr) return [](I a, I b) { return a / b; };
  if (node.As<Pow>() != nullptr) return Power;
  if (node.IsOneOf<Maximum, Or>()) return Greatest;
  if (node.IsOneOf<Minimum, And>()) return Least;
  if (node.As<Equal>() != nullptr) return IsEqual;
  if (node.As<Less>() != nullptr) return IsLess;
  if (node.As<Greater>() != nullptr) return [](I a, I b) { return IsLess(b, a); };
  if (node.As<LessOrEqual>() != nullptr) return [](I a, I b) { return Negation(IsLess(b, a)); };
  if (node.As<GreaterOrEqual>() != nullptr) return [](I a, I b) { return Negation(IsLess(a, b)); };
  if (node.As<PRelu>() != nullptr) {
    return [](I x, I slope) {
      return Hull(Greatest(x, Interval::Point(0)), Least(x, Interval::Point(0)) * slope);
    };
  }
  if (node.As<Mod>() != nullptr) {
    return [](I a, I b) { return Interval{-b.magnitude(), b.magnitude(), b.Contains(0) || !a.bounded()}; };
  }
  return nullptr;
}

// The kernel may round after each term or only at the end.
Bounds Total(const OperandBounds& in) {
  Interval total = Interval::Point(0);
  double magnitudes = 0;
  for (const Bounds& term : in) {
    total = total + term.hull();
    magnitudes += term.hull().magnitude();
  }
  if (magnitudes > kSafeInFloat32) return {.doubt = kInnerOverflow};
  return Bounds::Of(Widened(total, 0, magnitudes * SumError(std::ssize(in))));
}

Bounds Converted(const Bounds& x, ElementType to) {
  if (to == ElementType::kBool) {
    return x.Map([](const Interval& lane) { return Negation(IsEqual(lane, Interval::Point(0))); });
  }
  return {.lanes = x.lanes, .axis = x.axis, .ball = x.ball, .norm_step = x.norm_step, .row_sum = x.row_sum};
}

Bounds Clipped(const Node& node, const OperandBounds& in) {
  const Interval low = node.operand(1) != nullptr ? in[1].hull() : Interval::Point(-kUnlimited);
  const Interval high = node.operand(2) != nullptr ? in[2].hull() : Interval::Point(kUnlimited);
  return in[0].Map([&](const Interval& x) { return Least(Greatest(x, low), high); });
}

// A Range's operands decide its shape, so they are neither rounded to a narrower type nor clamped.
Bounds Stepped(const Node& node, const OperandBounds& in) {
  const auto end = [&](size_t i) {
    const Tensor& stored = node.operand(i)->type.constant;
    return stored ? Bounds::OfTensor(stored).hull() : in[i].hull();
  };
  const Interval ends = Hull(end(0), end(1));
  return Bounds::Of(IsFloat(in[0].element) ? Widened(ends, 0, ends.magnitude() * 0x1p-7 + 0x1p-24) : ends);
}

}  // namespace

std::optional<Bounds> BoundElementwise(const Node& node, const OperandBounds& in) {
  if (in.empty()) return std::nullopt;
  const Bounds& x = in[0];
  if (node.As<Add>() != nullptr) return x.ball ? Shifted(x, in[1]) : Shifted(in[1], x);
  if (node.As<Sub>() != nullptr) return Shifted(x, in[1].Map([](const Interval& lane) { return -lane; }));
  if (node.As<Mul>() != nullptr) {
    if (x.identity == in[1].identity)
      return x.Map([](const Interval& lane) { return Power(lane, Interval::Point(2)); });
    return x.ball ? Scaled(x, in[1]) : Scaled(in[1], x);
  }
  if (const PairRule rule = RuleForPair(node)) {
    Bounds out{.lanes = x.lanes, .axis = x.axis};
    for (size_t i = 1; i < in.size(); ++i)
      out = Combine(out, in[i], [&](auto& a, auto& b) { return rule(a, b); });
    return out;
  }
  if (node.As<Sum>() != nullptr) return Total(in);
  if (node.As<Mean>() != nullptr) return Scaled(Total(in), Bounds::Of(Interval::Point(1.0 / std::ssize(in))));
  if (const auto* cast = node.As<Cast>()) return Converted(x, cast->to);
  if (node.As<CastLike>() != nullptr) return Converted(x, in[1].element);
  if (node.As<Guard>() != nullptr)
    return Combine(x, in[1], [](auto& value, auto& /*broken*/) { return value; });
  if (node.As<StopGradient>() != nullptr) return x;
  if (node.As<Clip>() != nullptr) return Clipped(node, in);
  if (node.As<Not>() != nullptr) return x.Map([](const Interval& lane) { return Negation(lane); });
  if (node.As<IsNaN>() != nullptr) return Bounds::Of(Interval::Point(0));
  if (node.As<IsInf>() != nullptr) return Bounds::Of(Truth(false, !x.hull().bounded()));
  if (node.As<Reciprocal>() != nullptr)
    return x.Map([](const Interval& lane) { return Interval::Point(1) / lane; });
  if (node.IsOneOf<Sin, Cos>()) return Bounds::Of({-1, 1, !x.hull().bounded()});
  if (node.As<ThresholdedRelu>() != nullptr) return Bounds::Of(Hull(x.hull(), Interval::Point(0)));
  if (node.As<EyeLike>() != nullptr) return Bounds::Of({0, 1});
  if (node.As<Range>() != nullptr) return Stepped(node, in);
  if (node.As<DequantizeLinear>() != nullptr) {
    const Interval zero = node.operand(2) != nullptr ? in[2].hull() : Interval::Point(0);
    return Bounds::Of(Widened((x.hull() - zero) * in[1].hull(), kFunctionError));
  }
  return BoundCurve(node, x);
}

}  // namespace tensorsan
