#pragma once

#include <cstdint>

#include "kernels/matmul.h"

// A float32 product with weights that stay 4 bits wide.
namespace tensorsan::kernels {

enum class ZeroPoints : uint8_t { kEight, kNibbles, kFloats };

// B is [n, k], and each of its rows is cut into blocks. A weight is (code - zero point) * scale.
struct NibbleShape {
  int64_t n = 0;
  int64_t k = 0;
  int64_t block = 0;  // A multiple of 16.
  ZeroPoints zero_points = ZeroPoints::kEight;
};

// Each is [n, blocks, ...], and need not be aligned. The first of two nibbles is a byte's lower half.
struct StoredNibbles {
  const std::byte* codes = nullptr;
  const std::byte* scales = nullptr;
  const std::byte* zero_points = nullptr;  // A row of nibbles fills whole bytes.
};

PackedWeightsPtr PackNibbles(Isa isa, const NibbleShape& shape, const StoredNibbles& stored,
                             Workers& workers);

// The inputs are A, then the epilogue's. With `rounds_data`, each finite block of A is first rounded to
// 127ths of its largest magnitude, so that integer instructions serve.
KernelPtr MakeNibbleMatMul(Isa isa, const Extents& output, const NibbleShape& shape, bool rounds_data,
                           PackedWeightsPtr weights, const Epilogue& epilogue);

// A copy of such a kernel, with other weights of the same shape.
KernelPtr WithOtherNibbles(const Kernel& kernel, PackedWeightsPtr weights);

}  // namespace tensorsan::kernels
