#pragma once

#include <cstdint>

#include "kernels/kernel.h"

namespace tensorsan::kernels {

// A float32 tensor seen as [outer, extent, inner], for work along the middle axis. No size is zero.
struct AxisShape {
  int64_t outer = 1;
  int64_t extent = 1;
  int64_t inner = 1;
};

enum class Reduction { kSum, kMean, kMax, kMin };

KernelPtr MakeReduce(Isa isa, const AxisShape& shape, Reduction reduction);

KernelPtr MakeSoftmax(Isa isa, const AxisShape& shape, bool logarithm);

// The inputs are x[rows, columns], scale[columns] and, with `has_bias`, bias[columns].
struct NormShape {
  int64_t rows = 1;
  int64_t columns = 1;
  float epsilon = 0;
  bool subtract_mean = true;  // Without it, this is an RMS norm.
  bool has_bias = false;
};

KernelPtr MakeLayerNorm(Isa isa, const NormShape& shape);

// These raise no flag. `values` need not be aligned.
bool HasNan(Isa isa, const void* values, int64_t count);
bool HasNonFinite(Isa isa, const void* values, int64_t count);

}  // namespace tensorsan::kernels
