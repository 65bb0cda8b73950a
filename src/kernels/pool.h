#pragma once

#include <cstdint>

#include "kernels/kernel.h"
#include "kernels/reduce.h"
#include "kernels/window.h"

namespace tensorsan::kernels {

struct PoolShape {
  Window window;
  int64_t channels = 1;
  // An average counts the taps on the padding, but never those that hang past it.
  bool count_padding = false;
  int64_t pad_bottom = 0;
  int64_t pad_right = 0;
};

KernelPtr MakeMaxPool(Isa isa, const PoolShape& shape);
KernelPtr MakeAveragePool(Isa isa, const PoolShape& shape);

// A reduction over the pixels of [batch, pixels, channels]. Unlike MakeReduce, it reads memory in order, and
// workers share the pixels.
KernelPtr MakeGlobalPool(Isa isa, const AxisShape& shape, Reduction reduction);

}  // namespace tensorsan::kernels
