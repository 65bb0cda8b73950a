#include "ops/rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/float_flags.h"
#include "tensor/convert.h"

namespace tensorsan {

void RoundTo::Describe(AttributeVisitor& attributes) {
  attributes("to", to);
  attributes("clamp", clamp);
  attributes("gauge", gauge);
  Require(Applies(to), "cannot round to {}", to);
}

TensorType RoundTo::Infer(Types in) const {
  return {Applies(in[0].element) ? ElementType::kF32 : in[0].element, in[0].shape};
}

float RoundTo::RoundMantissa(float x) const {
  const int dropped = dropped_bits();
  if (dropped == 0 || std::isnan(x)) return x;
  const auto bits = std::bit_cast<uint32_t>(x);
  return std::bit_cast<float>((bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped
                                                                                                << dropped);
}

void RoundTo::Evaluate(Tensors in, Tensor& out) const {
  if (!Applies(in[0].element())) return ConvertInto(in[0], out);
  Tensor result =
      out.element() == ElementType::kF32 ? out : Tensor::Uninitialized(ElementType::kF32, out.shape());
  ConvertInto(in[0], result);
  const auto largest = static_cast<float>(LargestFinite(to));
  for (float& x : result.mutable_values<float>()) {
    if (!std::isfinite(x)) continue;
    float magnitude = std::fabs(x);
    // float16's subnormals are 2^-24 apart, as float32's values are from 0.5 up.
    magnitude = magnitude < least_normal() ? magnitude + 0.5F - 0.5F : RoundMantissa(magnitude);
    if (magnitude > largest) {
      magnitude = clamp ? largest : INFINITY;
      if (!clamp) RaiseFaultFlags(FE_OVERFLOW);
    }
    x = std::copysign(magnitude, x);
  }
  if (result.data() != out.data()) ConvertInto(result, out);
}

float PeakOf(const Tensor& tensor) {
  if (!RoundTo::Applies(tensor.element())) return 0;
  const Tensor wide = Convert(tensor, ElementType::kF32);
  float peak = 0;
  for (const float x : wide.values<float>()) {
    if (std::isfinite(x)) peak = std::max(peak, std::fabs(x));
  }
  return peak;
}

void AddRoundingOps(OpList& list) {
  list.Add<RoundTo>();
  list.definitions.back().standard = false;
}

}  // namespace tensorsan
