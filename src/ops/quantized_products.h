#pragma once

#include "ops/convolution.h"
#include "ops/quantization.h"

// Products of codes. A matrix's scales and zero points serve all of it, each row of A or each column of B.
// A convolution's serve all of the data, and all of the weights or each filter.
namespace tensorsan {

// MatMulInteger(A, B, a_zero_point?, b_zero_point?). A sum beyond int32 wraps, and raises the overflow flag.
struct MatMulInteger {
  static constexpr OpInfo kInfo{.name = "MatMulInteger", .min_operands = 2, .max_operands = 4};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  double Flops(Types in, const TensorType& out) const;
};

// ConvInteger(data, weights, data_zero_point?, weights_zero_point?). Padding stands for the zero point.
struct ConvInteger {
  static constexpr OpInfo kInfo{.name = "ConvInteger", .min_operands = 2, .max_operands = 4};
  Conv conv;
  void Describe(AttributeVisitor& attributes) { conv.Describe(attributes); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  double Flops(Types in, const TensorType& out) const;
};

// QLinearMatMul(A, a_scale, a_zero_point, B, b_scale, b_zero_point, y_scale, y_zero_point).
struct QLinearMatMul {
  static constexpr OpInfo kInfo{.name = "QLinearMatMul", .min_operands = 8, .max_operands = 8};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  double Flops(Types in, const TensorType& out) const;

  // The result as float64, before it is quantised.
  Tensor Unquantized(Tensors in, const Shape& shape) const;
};

// QLinearConv(x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, bias?). The bias is
// int32, in units of x_scale * w_scale.
struct QLinearConv {
  static constexpr OpInfo kInfo{.name = "QLinearConv", .min_operands = 8, .max_operands = 9};
  Conv conv;
  void Describe(AttributeVisitor& attributes) { conv.Describe(attributes); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  double Flops(Types in, const TensorType& out) const;
  Tensor Unquantized(Tensors in, const Shape& shape) const;
};

// DynamicQuantizeLinear(data) gives uint8 codes, and the scale and zero point that span the data and zero.
// Data that is all zero gets the scale 1. A NaN or an infinity makes the scale one too.
struct DynamicQuantizeLinear {
  static constexpr OpInfo kInfo{.name = "DynamicQuantizeLinear", .max_results = 3};
  void Infer(Types in, std::span<TensorType> out) const;
  void Evaluate(Tensors in, std::span<Tensor> out) const;

  // The data, the scale and the zero point: the operands of the QuantizeLinear that gives the same codes.
  static std::vector<Tensor> StaticOperands(const Tensor& data);
};

// com.microsoft's MatMulNBits(A, B, scales, zero_points?, g_idx?, bias?) is A times the transpose of an [N,
// K] matrix. B is uint8[N, blocks, bytes of a block], the first code in a byte's lowest bits. Each block has
// a scale and a zero point, which is a float or packed likewise, and by default the middle code. If g_idx is
// given, it names the block whose parameters serve each of the K positions.
struct MatMulNBits {
  static constexpr OpInfo kInfo{
      .name = "MatMulNBits", .min_operands = 3, .max_operands = 6, .index_operands = {4}};
  int64_t K = 0;
  int64_t N = 0;
  int64_t bits = 4;
  int64_t block_size = 0;
  int64_t accuracy_level = 0;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const;
  double Flops(Types in, const TensorType& out) const;

  int64_t blocks() const;

  // At accuracy level 4, each block of a row of A is first rounded to 127ths of its largest magnitude.
  bool rounds_data() const { return accuracy_level == 4; }

  // The [N, K] matrix. It reads operands 1 to 4.
  Tensor Dequantized(Tensors in, ElementType element, FaultSink& faults) const;
};

void AddQuantizedProductOps(OpList& list);

}  // namespace tensorsan
