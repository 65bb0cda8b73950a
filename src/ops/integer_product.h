#pragma once

#include "ops/convolution.h"
#include "ops/registry.h"

// Not in ONNX: the forms of quantised operators that have kernels.
namespace tensorsan {

// One known scale and zero point, for 8-bit codes.
struct CodeAttributes {
  float scale = 1;
  int64_t zero = 0;
  ElementType codes = ElementType::kU8;
  void Describe(AttributeVisitor& attributes);
  bool operator==(const CodeAttributes&) const = default;

  Tensor ScaleTensor() const { return Tensor::Scalar(scale); }
  Tensor ZeroTensor() const { return Tensor::Filled(codes, {}, static_cast<double>(zero)); }
};

// QuantizeLinear of float32.
struct Encode : CodeAttributes {
  static constexpr OpInfo kInfo{.name = "Encode", .flow = Flow::kElementwise, .accepts_unranked = true};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// DequantizeLinear to float32.
struct Decode : CodeAttributes {
  static constexpr OpInfo kInfo{.name = "Decode", .flow = Flow::kElementwise, .accepts_unranked = true};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// The operands of the two products. They sum (code - data zero) * (weight - weight zero) in int32, and give
// that times both scales, plus the bias, in float32. Those of the weights may have one element per channel.
enum IntegerOperand : size_t {
  kCodesOperand,
  kWeightsOperand,
  kBiasOperand,
  kDataScaleOperand,
  kDataZeroOperand,
  kWeightScaleOperand,
  kWeightZeroOperand,
  kIntegerOperands,
};

// The weights are a matrix.
struct IntegerMatMul {
  static constexpr OpInfo kInfo{.name = "IntegerMatMul", .min_operands = 2, .max_operands = kIntegerOperands};
  bool transpose_b = false;
  bool gives_sums = false;  // The result is the int32 sums.
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  double Flops(Types in, const TensorType& out) const;
};

struct IntegerConv : Conv {
  static constexpr OpInfo kInfo{.name = "IntegerConv", .min_operands = 2, .max_operands = kIntegerOperands};
  bool gives_sums = false;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

void AddIntegerProductOps(OpList& list);

}  // namespace tensorsan
