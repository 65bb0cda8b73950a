#pragma once

#include "ops/registry.h"

namespace tensorsan {

// Not in ONNX. It gives the float32 that is nearest among the values of `to`, ties to even, with subnormals.
// That is how 16-bit floats are simulated. Operands other than float16, bfloat16 and float32 pass through.
struct RoundTo {
  static constexpr OpInfo kInfo{.name = "RoundTo", .flow = Flow::kElementwise, .accepts_unranked = true};
  ElementType to = ElementType::kF16;  // Or kBF16, or kF32 to round nothing.
  bool clamp = false;                  // What would overflow becomes the largest value instead.
  int64_t gauge = -1;                  // If not negative, a run records the operand's peak under this number.

  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;

  static bool Applies(ElementType element) { return IsFloat(element) && element != ElementType::kF64; }
  int dropped_bits() const { return to == ElementType::kF16 ? 13 : to == ElementType::kBF16 ? 16 : 0; }
  float least_normal() const { return to == ElementType::kF16 ? 0x1p-14F : 0; }  // Zero for float32's own.

  // With the precision of `to`, but the range of float32.
  float RoundMantissa(float x) const;
};

// The largest finite magnitude, or zero.
float PeakOf(const Tensor& tensor);

void AddRoundingOps(OpList& list);

}  // namespace tensorsan
