#pragma once

#include "ops/registry.h"
#include "ops/window.h"

// The weights keep ONNX's layout, with or without channels_last.
namespace tensorsan {

// Conv(data, weights, bias?). The weights are [result channels, data channels / group, kernel...].
struct Conv : WindowAttributes {
  static constexpr OpInfo kInfo{
      .name = "Conv", .min_operands = 2, .max_operands = 3, .accepts_unranked = true};
  int64_t group = 1;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  double Flops(Types in, const TensorType& out) const;

  // For shapes that Infer accepts.
  SpatialAxes Resolve(const Shape& data, const Shape& weights) const;
};

// ConvTranspose(data, weights, bias?). The weights are [data channels, result channels / group, kernel...].
struct ConvTranspose : WindowAttributes {
  static constexpr OpInfo kInfo{.name = "ConvTranspose", .min_operands = 2, .max_operands = 3};
  int64_t group = 1;
  std::vector<int64_t> output_padding;
  std::vector<int64_t> output_shape;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  double Flops(Types in, const TensorType& out) const;

  SpatialAxes Resolve(const Shape& data, const Shape& weights) const;
};

void AddConvolutionOps(OpList& list);

}  // namespace tensorsan
