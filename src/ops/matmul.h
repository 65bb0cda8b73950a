#pragma once

#include "ops/registry.h"

namespace tensorsan {

// NumPy's matmul.
struct MatMul {
  static constexpr OpInfo kInfo{.name = "MatMul", .min_operands = 2, .max_operands = 2};
  bool transpose_b = false;  // Not in ONNX: B's last two axes are swapped.
  void Describe(AttributeVisitor& attributes) { attributes("transpose_b", transpose_b); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  double Flops(Types in, const TensorType& out) const;
};

// Gemm(A, B, C?) is alpha A B + beta C. If beta is zero, C is not read. B is a matrix, and A has any rank
// from 1.
struct Gemm {
  static constexpr OpInfo kInfo{.name = "Gemm", .min_operands = 2, .max_operands = 3};
  float alpha = 1;
  float beta = 1;
  bool transA = false;
  bool transB = false;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  double Flops(Types in, const TensorType& out) const;
};

void AddMatMulOps(OpList& list);

}  // namespace tensorsan
