#pragma once

#include <array>
#include <cstdint>

#include "kernels/loops.h"

// The inner loops over one type of 16-bit floats. Widening is exact.
namespace tensorsan::kernels {

inline constexpr int kNarrowTileRows = 2;

struct NarrowLoops {
  void (*widen)(const uint16_t* from, int64_t count, float* to);

  // For values that the type holds exactly. Null in the portable loops.
  void (*shorten)(const float* from, int64_t count, uint16_t* to);

  // By rows - 1 and vectors - 1. The tile has one segment, and `panel` takes the place of its B.
  using Tile = void (*)(const GemmTile& tile, const uint16_t* panel);
  std::array<std::array<Tile, kMaxTileVectors>, kNarrowTileRows> gemm;
};

// For float16, and for bfloat16.
using NarrowLoopsByType = std::array<NarrowLoops, 2>;
extern const NarrowLoopsByType kPortableNarrowLoops;
extern const NarrowLoopsByType kAvx2NarrowLoops;
extern const NarrowLoopsByType kAvx512NarrowLoops;
extern const NarrowLoopsByType kNeonNarrowLoops;

}  // namespace tensorsan::kernels
