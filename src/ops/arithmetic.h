#pragma once

#include "ops/map.h"

namespace tensorsan {

struct Add : Binary<Add, "Add"> {
  static auto Apply(auto a, auto b) { return Plus(a, b); }
  static std::optional<Dim> Contents(const Dims& x) { return x[0] + x[1]; }
};

struct Sub : Binary<Sub, "Sub"> {
  static auto Apply(auto a, auto b) { return Minus(a, b); }
  static std::optional<Dim> Contents(const Dims& x) { return x[0] - x[1]; }
};

struct Mul : Binary<Mul, "Mul"> {
  static auto Apply(auto a, auto b) { return Times(a, b); }
  static std::optional<Dim> Contents(const Dims& x) { return x[0] * x[1]; }
};

// Integers round toward zero.
struct Div {
  static constexpr OpInfo kInfo{
      .name = "Div", .min_operands = 2, .max_operands = 2, .flow = Flow::kElementwise};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const;
};

// The result has the sign of the divisor, or with `fmod` that of the dividend.
struct Mod {
  static constexpr OpInfo kInfo{
      .name = "Mod", .min_operands = 2, .max_operands = 2, .flow = Flow::kElementwise};
  bool fmod = false;
  void Describe(AttributeVisitor& attributes) { attributes("fmod", fmod); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const;
};

// The exponent may have another element type than the base.
struct Pow {
  static constexpr OpInfo kInfo{
      .name = "Pow", .min_operands = 2, .max_operands = 2, .flow = Flow::kElementwise};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const;
};

// ONNX's Max and Min. Those names belong to the functions on Dims.
struct Maximum : Variadic<Maximum, "Max"> {
  static auto Apply(auto a, auto b) { return Larger(a, b); }
  static std::optional<Dim> Contents(const Dims& x);
};

struct Minimum : Variadic<Minimum, "Min"> {
  static auto Apply(auto a, auto b) { return Smaller(a, b); }
  static std::optional<Dim> Contents(const Dims& x);
};

struct Sum : Variadic<Sum, "Sum"> {
  static auto Apply(auto a, auto b) { return Plus(a, b); }
};

struct Mean {
  static constexpr OpInfo kInfo{.name = "Mean", .max_operands = kAnyNumber, .flow = Flow::kElementwise};
  TensorType Infer(Types in) const { return InferBroadcast(in, Accepts::kFloats); }
  void Evaluate(Tensors in, Tensor& out) const;
};

void AddArithmeticOps(OpList& list);

}  // namespace tensorsan
