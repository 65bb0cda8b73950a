#pragma once

#include <cmath>

#include "ops/map.h"

// Each is written so that no finite operand overflows on the way to a finite result.
namespace tensorsan {

struct Relu : Unary<Relu, "Relu", Accepts::kNumbers> {
  static auto Apply(auto x) { return Larger(x, decltype(x){}); }
};

struct LeakyRelu : Unary<LeakyRelu, "LeakyRelu"> {
  float alpha = 0.01F;
  void Describe(AttributeVisitor& attributes) { attributes("alpha", alpha); }
  double Apply(double x) const { return Below(x, 0.0) ? alpha * x : x; }
};

struct PRelu : Binary<PRelu, "PRelu"> {
  template <typename T>
  static T Apply(T x, T slope) {
    return Below(x, T{}) ? Times(x, slope) : x;
  }
};

struct ThresholdedRelu : Unary<ThresholdedRelu, "ThresholdedRelu"> {
  float alpha = 1;
  void Describe(AttributeVisitor& attributes) { attributes("alpha", alpha); }
  double Apply(double x) const { return std::islessequal(x, alpha) ? 0 : x; }
};

struct Shrink : Unary<Shrink, "Shrink"> {
  float bias = 0;
  float lambd = 0.5F;
  void Describe(AttributeVisitor& attributes);
  double Apply(double x) const;
};

struct Elu : Unary<Elu, "Elu"> {
  float alpha = 1;
  void Describe(AttributeVisitor& attributes) { attributes("alpha", alpha); }
  double Apply(double x) const { return Below(x, 0.0) ? alpha * std::expm1(x) : x; }
};

struct Celu : Unary<Celu, "Celu"> {
  float alpha = 1;
  void Describe(AttributeVisitor& attributes) { attributes("alpha", alpha); }
  double Apply(double x) const { return Below(x, 0.0) ? alpha * std::expm1(x / alpha) : x; }
};

struct Selu : Unary<Selu, "Selu"> {
  float alpha = 1.6732632F;
  float gamma = 1.050701F;
  void Describe(AttributeVisitor& attributes);
  double Apply(double x) const { return gamma * (Below(x, 0.0) ? alpha * std::expm1(x) : x); }
};

struct Sigmoid : Unary<Sigmoid, "Sigmoid"> {
  static double Apply(double x);
};

struct HardSigmoid : Unary<HardSigmoid, "HardSigmoid"> {
  float alpha = 0.2F;
  float beta = 0.5F;
  void Describe(AttributeVisitor& attributes);
  double Apply(double x) const { return Smaller(Larger(alpha * x + beta, 0.0), 1.0); }
};

struct Swish : Unary<Swish, "Swish"> {
  float alpha = 1;
  void Describe(AttributeVisitor& attributes) { attributes("alpha", alpha); }
  double Apply(double x) const { return x * Sigmoid::Apply(alpha * x); }
};

struct HardSwish : Unary<HardSwish, "HardSwish"> {
  static double Apply(double x) { return x * Smaller(Larger(x / 6 + 0.5, 0.0), 1.0); }
};

struct Softplus : Unary<Softplus, "Softplus"> {
  static double Apply(double x) { return Larger(x, 0.0) + std::log1p(std::exp(-std::fabs(x))); }
};

struct Softsign : Unary<Softsign, "Softsign"> {
  static double Apply(double x) { return x / (1 + std::fabs(x)); }
};

struct Mish : Unary<Mish, "Mish"> {
  static double Apply(double x) { return x * std::tanh(Softplus::Apply(x)); }
};

struct Gelu : Unary<Gelu, "Gelu"> {
  enum class Approximate : uint8_t { kNone, kTanh };
  Approximate approximate = Approximate::kNone;
  void Describe(AttributeVisitor& attributes) {
    attributes.Choice("approximate", approximate, {"none", "tanh"});
  }
  double Apply(double x) const;
};

// Clip(x, min?, max?). Where min > max, the result is max.
struct Clip {
  static constexpr OpInfo kInfo{.name = "Clip", .max_operands = 3, .flow = Flow::kElementwise};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// Dropout(x, ratio?, training_mode?) gives (x, mask). Only the forms that drop nothing are supported.
struct Dropout {
  static constexpr OpInfo kInfo{
      .name = "Dropout", .max_operands = 3, .max_results = 2, .flow = Flow::kElementwise};
  std::optional<int64_t> seed;
  void Describe(AttributeVisitor& attributes) { attributes("seed", seed); }
  void Infer(Types in, std::span<TensorType> out) const;
  void Evaluate(Tensors in, std::span<Tensor> out) const;
};

void AddActivationOps(OpList& list);

}  // namespace tensorsan
