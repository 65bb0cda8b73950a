// Functions that have no operator of ours, spelled in float64. Where a formula has two branches, each gets
// harmless operands in the other's range, so that it makes no NaN or infinity that is then discarded.

#include <cmath>
#include <numbers>

#include "formats/stablehlo/elementwise.h"

namespace tensorsan::stablehlo {
namespace {

using enum ElementType;
using std::numbers::pi;

// A float64 value that formulas can be written in.
class Real {
 public:
  Real(Emitter& emitter, Value* value) : emitter_(&emitter), value_(value) {}

  Value* value() const { return value_; }
  Real Number(double number) const { return {*emitter_, emitter_->Like(number, value_)}; }
  Real operator[](std::string_view op) const { return {*emitter_, emitter_->Make(op, {value_})}; }
  Real With(std::string_view op, const Real& other) const {
    return {*emitter_, emitter_->Make(op, {value_, other.value_})};
  }
  Real With(std::string_view op, double number) const { return With(op, Number(number)); }
  Real Choose(const Real& yes, const Real& no) const {
    return {*emitter_, emitter_->Where(value_, yes.value_, no.value_)};
  }
  Real HasSignBit() const { return Real(*emitter_, emitter_->BitCast(value_, kI64)) < 0; }

  Real operator+(const auto& other) const { return With("Add", other); }
  Real operator-(const auto& other) const { return With("Sub", other); }
  Real operator*(const auto& other) const { return With("Mul", other); }
  Real operator/(const auto& other) const { return With("Div", other); }
  Real operator<(const auto& other) const { return With("Less", other); }

 private:
  Emitter* emitter_;
  Value* value_;
};

// The highest power comes first.
Real Polynomial(const Real& x, std::initializer_list<double> coefficients) {
  Real sum = x.Number(*coefficients.begin());
  for (const double coefficient : std::span(coefficients).subspan(1)) sum = sum * x + coefficient;
  return sum;
}

// 1 - erf(x) loses its digits in the tail, where Laplace's continued fraction converges. idioms.cc finds x
// behind the first operand of each node.
Real Erfc(const Real& x) {
  constexpr double kTail = 2.5;
  constexpr int kTerms = 40;
  const Real is_near = x < kTail;
  const Real far = is_near.Choose(x.Number(kTail), x).With("Min", 30.0);
  Real fraction = far;
  for (int k = kTerms; k > 0; --k) fraction = far + x.Number(k / 2.0) / fraction;
  const Real tail = (far * far)["Neg"]["Exp"] / fraction * std::numbers::inv_sqrtpi;
  return is_near.Choose(x.Number(1) - x["Erf"], tail);
}

// Winitzki's estimate, which is right to 0.2%, and then Newton's method.
Real InverseErf(const Real& y) {
  constexpr double kShape = 0.147;
  constexpr int kSteps = 4;
  const Real log = (y * y)["Neg"]["Log1p"];
  const Real is_pole = y["Abs"].With("Equal", 1.0);
  const Real inner = is_pole.Choose(y.Number(0), y), finite = is_pole.Choose(y.Number(0), log);
  const Real middle = finite / 2.0 + 2 / (pi * kShape);
  Real x = ((middle * middle - finite / kShape)["Sqrt"] - middle)["Abs"]["Sqrt"] * inner["Sign"];
  x = x["StopGradient"];  // The estimate has no slope at 0, and the steps converge to the right one.
  for (int i = 0; i < kSteps; ++i)
    x = x - (x["Erf"] - inner) * (x * x)["Exp"] / (2 * std::numbers::inv_sqrtpi);
  return is_pole.Choose(log["Neg"] * y, x);
}

// The gamma functions reflect what lies below a half, and step up by this much to where their series hold.
constexpr int kGammaShift = 10;

struct Reflection {
  Real applies;
  Real argument;
  Real angle;  // Pi times the distance to the nearest integer.
};

Reflection Reflect(const Real& x) {
  const Real applies = x < 0.5;
  const Real low = applies.Choose(x, x.Number(0.25));
  return {applies, applies.Choose(x.Number(1) - x, x), (low - low["Round"]) * pi};
}

Real LogGamma(const Real& x) {
  const Real is_infinite = x["Abs"].With("Equal", INFINITY);
  const auto [reflects, z, angle] = Reflect(is_infinite.Choose(x.Number(1), x));
  const Real w = z + kGammaShift, inverse = w["Reciprocal"];
  Real steps = z * inverse;
  for (int i = 1; i < kGammaShift; ++i) steps = steps * ((z + i) * inverse);
  const Real series =
      Polynomial(inverse * inverse, {1.0 / 1188, -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12});
  const Real log = (z - 0.5) * w["Log"] - w + std::log(2 * pi) / 2 + series * inverse - steps["Log"];
  const Real reflected = x.Number(std::log(pi)) - angle["Sin"]["Abs"]["Log"] - log;
  return is_infinite.Choose(x["Abs"], reflects.Choose(reflected, log));
}

Real Digamma(const Real& x) {
  const auto [reflects, z, angle] = Reflect(x);
  const Real w = z + kGammaShift, inverse = w["Reciprocal"], square = inverse * inverse;
  const Real series = Polynomial(square, {1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12});
  Real sum = w["Log"] - inverse / 2.0 - series * square;
  for (int i = 0; i < kGammaShift; ++i) sum = sum - (z + i)["Reciprocal"];
  // Written so that a pole gives NaN.
  const Real sine = angle["Sin"];
  return reflects.Choose(sum - angle["Cos"] * sine / sine["Abs"] / sine["Abs"] * pi, sum);
}

Real CubeRoot(const Real& x) { return x["Abs"].With("Pow", 1.0 / 3) * x["Sign"]; }

Real Atan2(const Real& y, const Real& x) {
  // Abs, Min and Max would lose the slope on the axes and the diagonals.
  const Real is_below = y.HasSignBit(), is_left = x.HasSignBit();
  const Real rise = is_below.Choose(y["Neg"], y), run = is_left.Choose(x["Neg"], x);
  const Real is_steep = run < rise;
  const Real low = is_steep.Choose(run, rise), high = is_steep.Choose(rise, run);
  const Real has_no_quotient =
      low.With("Equal", high).With("And", low.With("Equal", 0.0).With("Or", low["IsInf"]));
  Real angle = (has_no_quotient.Choose(low["Sign"], low) / has_no_quotient.Choose(x.Number(1), high))["Atan"];
  angle = is_steep.Choose(x.Number(pi / 2) - angle, angle);
  angle = is_left.Choose(x.Number(pi) - angle, angle);
  return is_below.Choose(angle["Neg"], angle);
}

Real Widened(Step& step, Value* value) {
  Require(IsFloat(ElementOf(value)), "it takes floats, not {}", ElementOf(value));
  return {step, step.Cast(value, kF64)};
}

template <Real (*kFunction)(const Real&)>
Value* InFloat64(Step& step, const Values& x) {
  return step.Cast(kFunction(Widened(step, x[0])).value(), ElementOf(x[0]));
}

Value* Angle(Step& step, const Values& x) {
  return step.Cast(Atan2(Widened(step, x[0]), Widened(step, x[1])).value(), ElementOf(x[0]));
}

// Neighbouring floats of one sign have neighbouring bits.
Value* NextAfter(Step& step, const Values& x) {
  const ElementType type = ElementOf(x[0]);
  Require(IsFloat(type), "it takes floats, not {}", type);
  const ElementType bits_type = IntegerOfWidth(BitWidth(type), true);
  Value* rises = step.Make("Less", x);
  Value* is_zero = step.With("Equal", x[0], 0);
  Value* grows = step.Make("Or", {is_zero, step.Make("Xor", {rises, step.With("Less", x[0], 0)})});
  Value* start = step.Where(is_zero, step.Where(rises, step.Like(0.0, x[0]), step.Like(-0.0, x[0])), x[0]);
  Value* moves = step.Make("Or", {rises, step.Make("Greater", x)});
  Value* change =
      step.Where(grows, step.Cast(moves, bits_type), step.Make("Neg", {step.Cast(moves, bits_type)}));
  Value* next = step.BitCast(step.Make("Add", {step.BitCast(start, bits_type), change}), type);
  return step.Where(moves, next, step.Make("Max", x));
}

constexpr Rule kSpecialFunctionRules[] = {
    Elementwise<1, InFloat64<Digamma>>("chlo.digamma"),
    Elementwise<1, InFloat64<InverseErf>>("chlo.erf_inv"),
    Elementwise<1, InFloat64<Erfc>>("chlo.erfc"),
    Elementwise<1, InFloat64<LogGamma>>("chlo.lgamma"),
    Elementwise<2, NextAfter>("chlo.next_after"),
    Elementwise<2, Angle>("stablehlo.atan2"),
    Elementwise<1, InFloat64<CubeRoot>>("stablehlo.cbrt"),
};

}  // namespace

Rules SpecialFunctionRules() { return kSpecialFunctionRules; }

}  // namespace tensorsan::stablehlo
