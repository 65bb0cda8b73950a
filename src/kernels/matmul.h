#pragma once

#include <cstdint>
#include <memory>

#include "kernels/epilogue.h"
#include "kernels/kernel.h"

namespace tensorsan::kernels {

// Weights rearranged for one instruction set. They serve every input shape.
class PackedWeights;
using PackedWeightsPtr = std::shared_ptr<const PackedWeights>;

// C[..., m, n] = A[..., m, k] x B[..., k, n], in float32. Any size may be zero.
struct MatMulShape {
  Extents a_batch;  // The two batches broadcast against each other.
  Extents b_batch;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool transpose_a = false;  // A is stored as [..., k, m].
  bool transpose_b = false;  // B is stored as [..., n, k].
};

// Packs a B that has no batch. `b` need not be aligned.
PackedWeightsPtr PackMatMulWeights(Isa isa, const void* b, int64_t k, int64_t n, bool transpose_b,
                                   Workers& workers);

// Some columns of B. All but the last of several must be a multiple of kWidestPanel wide.
struct WeightColumns {
  const void* data;
  int64_t n;
};
inline constexpr int64_t kWidestPanel = 64;

// Likewise, for a B in pieces. It reads a few MiB at a time, and then tells `was_read` from which piece, so
// that mapped pages can be released as it goes.
PackedWeightsPtr PackMatMulWeights(Isa isa, std::span<const WeightColumns> pieces, int64_t k,
                                   bool transpose_b, Workers& workers, FunctionRef<void(size_t)> was_read);

// The inputs are A and B, then the epilogue's. B is not read if `packed_b` is given.
KernelPtr MakeMatMul(Isa isa, const MatMulShape& shape, PackedWeightsPtr packed_b, const Epilogue& epilogue);

// A copy of a kernel that MakeMatMul gave packed weights, with others of the same size.
KernelPtr WithOtherWeights(const Kernel& matmul, PackedWeightsPtr packed_b);

}  // namespace tensorsan::kernels
