#pragma once

#include <cstdint>

#include "kernels/kernel.h"

namespace tensorsan::kernels {

// The inputs are table[outer, rows, row_bytes] and `count` indices, of 4 or 8 bytes each.
struct GatherShape {
  int64_t outer = 1;
  int64_t rows = 1;
  int64_t row_bytes = 1;
  int64_t count = 1;
  int index_bytes = 8;
};

// A negative index counts from the end. Run throws a kFault error for one that is out of bounds.
KernelPtr MakeGather(const GatherShape& shape);

// Likewise, but each element of the result, which has 4 bytes, has an index of its own.
KernelPtr MakeGatherElements(const GatherShape& shape);

}  // namespace tensorsan::kernels
