#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/loops.h"
#include "kernels/tasks.h"
#include "kernels/window.h"

namespace tensorsan::kernels {

// The taps of output `position` that fall on the input positions in `bounds`.
Range TapsWithin(const WindowAxis& axis, int64_t position, Range bounds);

// The outputs whose windows touch no padding. It may reach beyond those that there are.
Range InteriorOf(const WindowAxis& axis);

// Walks the output of a window that treats each channel alone: pooling, and depthwise convolution.
class SlidingWindow {
 public:
  struct Place {
    int64_t pixel;  // The first of the run, counted over the whole output.
    int64_t y;
    int64_t x;
    int64_t first_tap;
  };

  SlidingWindow(const Window& window, int64_t channels);

  // Calls `compute` for runs that cover the output, with their geometry filled in, and `finish` for each
  // stretch of pixels once it is computed.
  void Run(const Call& call, FunctionRef<void(WindowRun&, const Place&)> compute,
           FunctionRef<void(Range pixels, std::byte* scratch)> finish) const;

 private:
  void RunLine(const Call& call, int64_t line, Range pixels,
               FunctionRef<void(WindowRun&, const Place&)> compute) const;

  Window window_;
  int64_t channels_;
  Range interior_;  // The pixels of a line whose windows touch no padding at the sides.
};

}  // namespace tensorsan::kernels
