#pragma once

#include <array>
#include <cstdint>

#include "kernels/kernel.h"

namespace tensorsan::kernels {

// Turns each pair of a row's values by its angle. No size is zero, and rows are dense.
struct RotaryShape {
  Extents rows;
  int64_t width = 0;                   // Even.
  std::array<Extents, 3> row_strides;  // Of x, the cosines and the sines, for each axis of `rows`.
  bool interleaved = false;            // A pair is two neighbours, and not one value from each half.
  bool shared_tables = false;          // The tables have an entry for each pair, and not for each value.
};

// The inputs are x, the cosines and the sines.
KernelPtr MakeRotary(Isa isa, const RotaryShape& shape);

}  // namespace tensorsan::kernels
