#include "ops/arithmetic.h"

#include <cmath>

namespace tensorsan {
namespace {

// `apply` gives nothing where an integer is divided by zero.
template <typename T, typename Apply>
void MapOrFault(Tensors in, Tensor& out, FaultSink& faults, Apply apply) {
  MapBlocks(in, kElementTypeOf<T>, kElementTypeOf<T>, out, [&](MapBlock block) {
    for (int64_t i = 0; i < block.count; ++i) {
      const std::optional<T> value = apply(block.in<T>(0)[i], block.in<T>(1)[i]);
      if (!value) faults.DivisionByZero(block.first + i);
      block.out<T>()[i] = value.value_or(T{});
    }
  });
}

template <typename T>
std::optional<T> Quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return std::nullopt;
    if (std::cmp_equal(b, -1)) return Minus(T{}, a);
  }
  return a / b;
}

template <typename T>
std::optional<T> Remainder(T a, T b, bool sign_of_dividend) {
  T rest{};
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return std::nullopt;
    if (!std::cmp_equal(b, -1)) rest = a % b;
  } else {
    rest = std::fmod(a, b);
    if (rest == 0 && !sign_of_dividend) return std::copysign(0.0, b);
  }
  return !sign_of_dividend && rest != 0 && Below(rest, T{}) != Below(b, T{}) ? rest + b : rest;
}

template <typename T>
std::optional<T> Power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (Below(exponent, T{})) {
      if (base == 0) return std::nullopt;
      if (Magnitude(base) != 1) return 0;
      return exponent % 2 == 0 ? 1 : base;
    }
    T power = 1;
    for (; exponent != 0; exponent /= 2) {
      if (exponent % 2 != 0) power = Times(power, base);
      if (exponent > 1) base = Times(base, base);
    }
    return power;
  } else {
    return exponent == 2 ? base * base : std::pow(base, exponent);
  }
}

bool IsPositive(const Dim& dim) { return (dim - 1).IsNonNegative(); }

}  // namespace

TensorType Div::Infer(Types in) const {
  return MapContents(InferBroadcast(in, Accepts::kNumbers), in, [](const Dims& x) -> std::optional<Dim> {
    if (x[0].IsNonNegative() && IsPositive(x[1])) return FloorDiv(x[0], x[1]);
    if (!x[1].is_constant() || x[1] == 0 || x[0] == INT64_MIN) return std::nullopt;
    return x[0].is_constant() ? x[0].constant() / x[1].constant() : Dim::UnknownInteger();
  });
}

void Div::Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
  WithWideType(out.element(), [&]<typename T>(T) {
    MapOrFault<T>(in, out, faults, [](T a, T b) { return Quotient(a, b); });
  });
}

TensorType Mod::Infer(Types in) const {
  return MapContents(InferBroadcast(in, Accepts::kNumbers), in, [&](const Dims& x) -> std::optional<Dim> {
    if (!IsPositive(x[1]) || (fmod && !x[0].IsNonNegative())) return std::nullopt;
    return x[0] - FloorDiv(x[0], x[1]) * x[1];
  });
}

void Mod::Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
  WithWideType(out.element(), [&]<typename T>(T) {
    MapOrFault<T>(in, out, faults, [&](T a, T b) { return Remainder(a, b, fmod); });
  });
}

TensorType Pow::Infer(Types in) const {
  RequireElement(in[0], Accepts::kNumbers, "the base");
  RequireElement(in[1], Accepts::kNumbers, "the exponent");
  return {in[0].element, BroadcastShapes(in[0].dims(), in[1].dims())};
}

void Pow::Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
  WithWideType(IsFloat(in[1].element()) ? in[1].element() : out.element(),
               [&]<typename T>(T) { MapOrFault<T>(in, out, faults, [](T a, T b) { return Power(a, b); }); });
}

std::optional<Dim> Maximum::Contents(const Dims& x) {
  Dim largest = x[0];
  for (const Dim& dim : x) largest = Max(largest, dim);
  return largest;
}

std::optional<Dim> Minimum::Contents(const Dims& x) {
  Dim smallest = x[0];
  for (const Dim& dim : x) smallest = Min(smallest, dim);
  return smallest;
}

void Mean::Evaluate(Tensors in, Tensor& out) const {
  MapBlocks(in, ElementType::kF64, ElementType::kF64, out, [&](MapBlock block) {
    for (int64_t i = 0; i < block.count; ++i) {
      double sum = 0;
      for (size_t operand = 0; operand < in.size(); ++operand) sum += block.in<double>(operand)[i];
      block.out<double>()[i] = sum / static_cast<double>(in.size());
    }
  });
}

void AddArithmeticOps(OpList& list) { list.Add<Add, Sub, Mul, Div, Mod, Pow, Maximum, Minimum, Sum, Mean>(); }

}  // namespace tensorsan
