#pragma once

#include <cstdint>

#include "kernels/kernel.h"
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

}  // namespace tensorsan::kernels
