#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/nibble_matmul.h"

// The inner loops of nibble_matmul.h, compiled once per instruction set.
//
// Packed weights are a series of panels, each one vector of columns wide. For each block, a panel has a
// vector of scales and then vectors of codes, whose lanes hold eight successive codes of a column. Its zero
// points follow the last block, as bytes or as floats. Spare columns repeat the last one.
namespace tensorsan::kernels {

// No block's largest magnitude counts as less, so that its reciprocal is finite.
inline constexpr float kLeastBlockPeak = 1e-30F;

struct NibblePanels {
  const std::byte* data = nullptr;
  int64_t block = 0;
  int64_t blocks = 0;
  int64_t panel_bytes = 0;
  int64_t zero_points_offset = 0;
  ZeroPoints zero_points = ZeroPoints::kEight;
};

// What a block of rounded data has besides its codes.
struct BlockFactors {
  float step;
  float sum;  // Of the codes.
};

// Rows of data fill whole blocks. Of each eight codes, the even ones come first.
struct NibbleProduct {
  NibblePanels b;
  const float* a = nullptr;
  const int8_t* codes = nullptr;  // With `factors`, in place of `a`.
  const BlockFactors* factors = nullptr;
  float* c = nullptr;
  int64_t c_stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

struct NibbleLoops {
  int64_t lanes;
  void (*multiply)(const NibbleProduct& product);

  // Writes the weights [first, first + count) of one panel, as rows of floats. Both are multiples of 16.
  void (*dequantize)(const NibblePanels& panel, int64_t first, int64_t count, float* to, int64_t stride);

  // These two are null without fast integer instructions. Rounding gives up at a block that is not finite.
  bool (*round)(const float* a, int64_t block, int64_t blocks, int8_t* codes, BlockFactors* factors);
  void (*multiply_codes)(const NibbleProduct& product);
};

extern const NibbleLoops kVnniNibbleLoops;
extern const NibbleLoops kAvx2NibbleLoops;
extern const NibbleLoops kPortableNibbleLoops;

}  // namespace tensorsan::kernels
