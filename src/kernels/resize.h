#pragma once

#include <cstdint>
#include <vector>

#include "kernels/kernel.h"

namespace tensorsan::kernels {

// Each position of an output axis as a weighted sum of positions of the input axis.
struct AxisFilter {
  struct Tap {
    int64_t position;
    float weight;
  };

  int64_t input = 1;
  std::vector<Tap> taps = {{0, 1}};
  std::vector<int64_t> starts = {0, 1};  // Of each output's taps, and then their end. Each has one at least.

  int64_t output() const { return std::ssize(starts) - 1; }
};

// From [outer, height, width, inner] to the same with the filters' output sizes.
struct ResizeShape {
  int64_t outer = 1;
  AxisFilter height;
  AxisFilter width;
  int64_t inner = 1;
};

// Null if a line of the input is too long for a worker's scratch.
KernelPtr MakeResize(Isa isa, ResizeShape shape);

}  // namespace tensorsan::kernels
