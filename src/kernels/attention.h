#pragma once

#include <cstdint>
#include <optional>

#include "kernels/kernel.h"

namespace tensorsan::kernels {

// softmax((Q * query_scale) x K * score_scale + mask) x V for each head, in float32. No size is zero.
struct AttentionShape {
  Extents heads;
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t depth = 1;
  int64_t value_depth = 1;

  // In elements: one for each axis of `heads`, zero where it is broadcast, and then two for the matrix.
  Extents query_strides;   // [queries, depth]
  Extents key_strides;     // [depth, keys]
  Extents value_strides;   // [keys, value_depth]
  Extents mask_strides;    // [queries, keys]. Empty if there is no mask.
  Extents output_strides;  // [queries, value_depth]

  float query_scale = 1;
  float score_scale = 1;
  std::optional<float> nan_weight;  // Replaces the weights of a row whose softmax is NaN.
};

// The inputs are Q, K, V and the mask. The softmax is online, over one block of keys after another, so the
// scores never leave the cache. Null if a head is very deep, or if the rows of Q, the mask or the output are
// not dense.
KernelPtr MakeAttention(Isa isa, const AttentionShape& shape);

}  // namespace tensorsan::kernels
