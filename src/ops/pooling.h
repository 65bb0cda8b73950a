#pragma once

#include "ops/registry.h"
#include "ops/window.h"

namespace tensorsan {

struct PoolAttributes : WindowAttributes {
  bool ceil_mode = false;
  void Describe(AttributeVisitor& attributes);
  double Flops(Types in, const TensorType& out) const;

  // For a shape that Infer accepts.
  SpatialAxes Resolve(const Shape& data) const { return SlideOver(data, kernel_shape, ceil_mode); }
};

// Gives (values, indices?). A window that holds only padding gives the type's lowest finite value.
struct MaxPool : PoolAttributes {
  static constexpr OpInfo kInfo{.name = "MaxPool", .max_results = 2};
  bool storage_order = false;  // Whether the indices are column-major over the spatial axes.
  void Describe(AttributeVisitor& attributes);
  void Infer(Types in, std::span<TensorType> out) const;
  void Evaluate(Tensors in, std::span<Tensor> out) const;
  Tensor Spread(Tensors in, const Tensor& mask) const;
};

// A window that holds only padding gives zero. The overhang of ceil_mode never counts as padding.
struct AveragePool : PoolAttributes {
  static constexpr OpInfo kInfo{.name = "AveragePool"};
  bool count_include_pad = false;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

struct LpPool : PoolAttributes {
  static constexpr OpInfo kInfo{.name = "LpPool"};
  int64_t p = 2;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

struct GlobalPool {
  TensorType Infer(Types in) const;
};

struct GlobalAveragePool : GlobalPool {
  static constexpr OpInfo kInfo{.name = "GlobalAveragePool"};
  void Evaluate(Tensors in, Tensor& out) const;
};

struct GlobalMaxPool : GlobalPool {
  static constexpr OpInfo kInfo{.name = "GlobalMaxPool"};
  void Evaluate(Tensors in, Tensor& out) const;
};

struct GlobalLpPool : GlobalPool {
  static constexpr OpInfo kInfo{.name = "GlobalLpPool"};
  int64_t p = 2;
  void Describe(AttributeVisitor& attributes);
  void Evaluate(Tensors in, Tensor& out) const;
};

void AddPoolingOps(OpList& list);

}  // namespace tensorsan
