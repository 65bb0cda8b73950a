#pragma once

#include "kernels/kernel.h"
#include "kernels/window.h"

namespace tensorsan::kernels {

// A max pool over planes [batch, height, width]. It gives the maxima, and their int64 positions in the whole
// input: of equal elements the first, and a NaN before any number. No window may miss the input, or be
// dilated. Null if a plane has 2^32 elements or more.
KernelPtr MakeArgMaxPool(const Window& window);

}  // namespace tensorsan::kernels
