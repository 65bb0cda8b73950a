#pragma once

#include <cmath>

#include "ops/map.h"

// Mathematical functions of one element.
namespace tensorsan {

struct Neg : Unary<Neg, "Neg", Accepts::kNumbers> {
  static double Apply(double x) { return -x; }
  static auto Apply(auto x) { return Minus(decltype(x){}, x); }
  static std::optional<Dim> Contents(const Dims& x) { return x[0] * -1; }
};

struct Abs : Unary<Abs, "Abs", Accepts::kNumbers> {
  static auto Apply(auto x) { return Magnitude(x); }
};

struct Sign : Unary<Sign, "Sign", Accepts::kNumbers> {
  template <typename T>
  static T Apply(T x) {
    return IsNanValue(x) ? x : static_cast<T>(Below(T{}, x) - Below(x, T{}));
  }
};

struct Reciprocal : Unary<Reciprocal, "Reciprocal"> {
  static double Apply(double x) { return 1 / x; }
};

struct Round : Unary<Round, "Round"> {
  static double Apply(double x) { return std::nearbyint(x); }
};

struct Sqrt : Unary<Sqrt, "Sqrt"> {
  static double Apply(double x) { return std::sqrt(x); }
};

struct Exp : Unary<Exp, "Exp"> {
  static double Apply(double x) { return std::exp(x); }
};

struct Expm1 : Unary<Expm1, "Expm1"> {
  static double Apply(double x) { return std::expm1(x); }
};

struct Log : Unary<Log, "Log"> {
  static double Apply(double x) { return std::log(x); }
};

struct Log1p : Unary<Log1p, "Log1p"> {
  static double Apply(double x) { return std::log1p(x); }
};

struct Erf : Unary<Erf, "Erf"> {
  static double Apply(double x) { return std::erf(x); }
};

struct Sin : Unary<Sin, "Sin"> {
  static double Apply(double x) { return std::sin(x); }
};

struct Cos : Unary<Cos, "Cos"> {
  static double Apply(double x) { return std::cos(x); }
};

struct Tan : Unary<Tan, "Tan"> {
  static double Apply(double x) { return std::tan(x); }
};

struct Asin : Unary<Asin, "Asin"> {
  static double Apply(double x) { return std::asin(x); }
};

struct Acos : Unary<Acos, "Acos"> {
  static double Apply(double x) { return std::acos(x); }
};

struct Atan : Unary<Atan, "Atan"> {
  static double Apply(double x) { return std::atan(x); }
};

struct Sinh : Unary<Sinh, "Sinh"> {
  static double Apply(double x) { return std::sinh(x); }
};

struct Cosh : Unary<Cosh, "Cosh"> {
  static double Apply(double x) { return std::cosh(x); }
};

struct Tanh : Unary<Tanh, "Tanh"> {
  static double Apply(double x) { return std::tanh(x); }
};

struct Asinh : Unary<Asinh, "Asinh"> {
  static double Apply(double x) { return std::asinh(x); }
};

struct Acosh : Unary<Acosh, "Acosh"> {
  static double Apply(double x) { return std::acosh(x); }
};

struct Atanh : Unary<Atanh, "Atanh"> {
  static double Apply(double x) { return std::atanh(x); }
};

// Inlined, these two compare in a way that would raise the invalid flag on a NaN.
struct Floor : Unary<Floor, "Floor"> {
  static double Apply(double x) { return std::isfinite(x) ? std::floor(x) : x; }
};

struct Ceil : Unary<Ceil, "Ceil"> {
  static double Apply(double x) { return std::isfinite(x) ? std::ceil(x) : x; }
};

void AddUnaryOps(OpList& list);

}  // namespace tensorsan
