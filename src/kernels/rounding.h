#pragma once

#include <cstdint>

#include "kernels/kernel.h"

namespace tensorsan::kernels {

// A float type that is narrower than float32.
struct NarrowFormat {
  int dropped_bits = 13;   // Of float32's mantissa. At least one.
  float least_normal = 0;  // Zero if it is float32's own.
  float largest = 0;
  bool clamp = false;  // What would overflow becomes `largest`, and raises no flag.
};

// Rounds `count` floats to nearest even, perhaps in place. If there is a second output, it is one float,
// which is raised to the largest finite magnitude before rounding.
KernelPtr MakeRounding(Isa isa, int64_t count, const NarrowFormat& format);

}  // namespace tensorsan::kernels
