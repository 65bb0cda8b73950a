#pragma once

#include "ops/registry.h"

// A scale and its zero point serve the whole tensor, each position along `axis`, or each block along it.
namespace tensorsan {

struct QuantizationAttributes {
  int64_t axis = 1;
  int64_t block_size = 0;
  std::optional<ElementType> output_dtype;
  void Describe(AttributeVisitor& attributes);
};

// QuantizeLinear(data, scale, zero_point?). It saturates. As an integer code, a NaN is the lowest and raises
// the invalid flag. Float codes are rounded as a Cast rounds them.
struct QuantizeLinear : QuantizationAttributes {
  static constexpr OpInfo kInfo{.name = "QuantizeLinear", .min_operands = 2, .max_operands = 3};
  std::optional<ElementType> precision;  // Of the division. By default, the scale's type.
  bool saturate = true;                  // Of 8-bit floats.
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  Tensor Spread(Tensors /*in*/, const Tensor& mask) const { return mask; }

  struct Loss {
    std::vector<int64_t> clipped;    // The elements beyond the range, but for those that a Relu would clip.
    std::vector<int64_t> collapsed;  // The non-zero elements that become zero, if few codes are left at all.
    double clipped_share = 0;        // The root mean square of what clipping takes, over that of the data.
    Tensor ideal;                    // The codes as float64, with those two sorts unclipped and unrounded.
  };

  // Evaluating raises the overflow flag if there is any such element.
  Loss LossOf(Tensors in, const Tensor& codes) const;

  // Codes of a type as float64: not rounded, and clipped only as a Relu would.
  Tensor Unrounded(Tensors in, ElementType codes) const;
};

// DequantizeLinear(codes, scale, zero_point?).
struct DequantizeLinear : QuantizationAttributes {
  static constexpr OpInfo kInfo{.name = "DequantizeLinear", .min_operands = 2, .max_operands = 3};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  Tensor Spread(Tensors /*in*/, const Tensor& mask) const { return mask; }
};

void AddQuantizationOps(OpList& list);

}  // namespace tensorsan
