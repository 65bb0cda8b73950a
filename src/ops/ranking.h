#pragma once

#include "ops/registry.h"

// Operators that order elements along an axis. A NaN ranks first, whichever way they sort, so that it shows.
namespace tensorsan {

struct ArgAttributes {
  int64_t axis = 0;
  bool keepdims = true;
  bool select_last_index = false;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  Tensor Spread(Tensors in, const Tensor& mask) const;
};

struct ArgMax : ArgAttributes {
  static constexpr OpInfo kInfo{.name = "ArgMax"};
  void Evaluate(Tensors in, Tensor& out) const;
};

struct ArgMin : ArgAttributes {
  static constexpr OpInfo kInfo{.name = "ArgMin"};
  void Evaluate(Tensors in, Tensor& out) const;
};

// TopK(data, k) gives (values, indices). They are always sorted, and ties go to the lower index.
struct TopK {
  static constexpr OpInfo kInfo{
      .name = "TopK", .min_operands = 2, .max_operands = 2, .max_results = 2, .shape_operands = {1}};
  int64_t axis = -1;
  bool largest = true;
  bool sorted = true;
  void Describe(AttributeVisitor& attributes);
  void Infer(Types in, std::span<TensorType> out) const;
  void Evaluate(Tensors in, std::span<Tensor> out) const;
  Tensor Spread(Tensors in, const Tensor& mask) const;
};

struct Hardmax {
  static constexpr OpInfo kInfo{.name = "Hardmax"};
  int64_t axis = -1;
  void Describe(AttributeVisitor& attributes) { attributes("axis", axis); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  Tensor Spread(Tensors in, const Tensor& mask) const;
};

void AddRankingOps(OpList& list);

}  // namespace tensorsan
