#pragma once

#include "kernels/kernel.h"

namespace tensorsan::kernels {

// The float32 operations a second that `threads` threads reach together when they do nothing but multiply
// and add in registers, which no kernel can beat. Takes a tenth of a second, on threads of its own.
double MeasurePeakFlops(Isa isa, int threads);

}  // namespace tensorsan::kernels
