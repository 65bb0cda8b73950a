#pragma once

#include "ops/registry.h"

namespace tensorsan {

struct SoftmaxAttributes {
  int64_t axis = -1;
  void Describe(AttributeVisitor& attributes) { attributes("axis", axis); }
  TensorType Infer(Types in) const;
};

struct Softmax : SoftmaxAttributes {
  static constexpr OpInfo kInfo{.name = "Softmax"};
  void Evaluate(Tensors in, Tensor& out) const;
};

struct LogSoftmax : SoftmaxAttributes {
  static constexpr OpInfo kInfo{.name = "LogSoftmax"};
  void Evaluate(Tensors in, Tensor& out) const;
};

// These normalise over `axis` and all later axes. Scale and bias broadcast to the data.
struct LayerAttributes {
  int64_t axis = -1;
  float epsilon = 1e-5F;
  ElementType stash_type = ElementType::kF32;
  void Describe(AttributeVisitor& attributes);
};

// LayerNormalization(data, scale, bias?) gives (result, mean?, inverse standard deviation?).
struct LayerNormalization : LayerAttributes {
  static constexpr OpInfo kInfo{
      .name = "LayerNormalization", .min_operands = 2, .max_operands = 3, .max_results = 3};
  void Infer(Types in, std::span<TensorType> out) const;
  void Evaluate(Tensors in, std::span<Tensor> out) const;
};

// RMSNormalization(data, scale).
struct RMSNormalization : LayerAttributes {
  static constexpr OpInfo kInfo{.name = "RMSNormalization", .min_operands = 2, .max_operands = 2};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// BatchNormalization(data, scale, bias, mean, variance). In training mode it uses the batch's own statistics,
// and also gives the running mean and variance.
struct BatchNormalization {
  static constexpr OpInfo kInfo{
      .name = "BatchNormalization", .min_operands = 5, .max_operands = 5, .max_results = 3};
  float epsilon = 1e-5F;
  float momentum = 0.9F;
  bool training_mode = false;
  void Describe(AttributeVisitor& attributes);
  void Infer(Types in, std::span<TensorType> out) const;
  void Evaluate(Tensors in, std::span<Tensor> out) const;
};

// InstanceNormalization(data, scale, bias).
struct InstanceNormalization {
  static constexpr OpInfo kInfo{.name = "InstanceNormalization", .min_operands = 3, .max_operands = 3};
  float epsilon = 1e-5F;
  void Describe(AttributeVisitor& attributes) { attributes("epsilon", epsilon); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// GroupNormalization(data, scale, bias). Scale and bias have one element per channel, or one per group.
struct GroupNormalization {
  static constexpr OpInfo kInfo{.name = "GroupNormalization", .min_operands = 3, .max_operands = 3};
  int64_t num_groups = 1;
  float epsilon = 1e-5F;
  ElementType stash_type = ElementType::kF32;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// A lane whose norm is zero stays zero.
struct LpNormalization {
  static constexpr OpInfo kInfo{.name = "LpNormalization"};
  int64_t axis = -1;
  int64_t p = 2;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

struct LRN {
  static constexpr OpInfo kInfo{.name = "LRN"};
  int64_t size = 1;
  float alpha = 1e-4F;
  float beta = 0.75F;
  float bias = 1;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

void AddNormalizationOps(OpList& list);

}  // namespace tensorsan
