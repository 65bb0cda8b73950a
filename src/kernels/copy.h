#pragma once

#include <cstdint>
#include <vector>

#include "kernels/kernel.h"

namespace tensorsan::kernels {

// Where a block lies in one of a call's inputs or outputs, counted in elements.
struct Placement {
  int tensor = 0;
  int64_t offset = 0;
  Extents strides;  // In a source they may be zero or negative.
};

struct BlockCopy {
  Extents shape;
  Placement from;
  Placement to;
};

// Copies the blocks, in order. This is every transpose, slice, concat, split, expand, tile and constant pad.
// An element has 1, 2, 4 or 8 bytes.
KernelPtr MakeCopy(Isa isa, int element_bytes, const std::vector<BlockCopy>& blocks);

}  // namespace tensorsan::kernels
