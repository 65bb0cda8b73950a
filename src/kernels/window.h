#pragma once

#include <cstdint>

namespace tensorsan::kernels {

// How a window slides along one spatial axis. The padding after the input follows from the rest.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
};

// Images are [batch, height, width, channels]. A 1-D signal has a height of one.
struct Window {
  int64_t batch = 1;
  WindowAxis height;
  WindowAxis width;
};

}  // namespace tensorsan::kernels
