#pragma once

#include <cstdint>

#include "kernels/kernel.h"

namespace tensorsan::kernels {

// The inputs are float32 data[outer, rows, inner], and int64 indices and float32 updates [outer, count,
// inner].
struct ScatterShape {
  int64_t outer = 1;
  int64_t rows = 1;
  int64_t inner = 1;
  int64_t count = 1;
  bool data_is_one_value = false;
};

// Adds each update to the row that its index names, in order. A negative index counts from the end. Run
// throws a kFault error for one that is out of bounds.
KernelPtr MakeScatterAdd(const ScatterShape& shape);

}  // namespace tensorsan::kernels
