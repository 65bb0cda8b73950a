#pragma once

#include <cstdint>

#include "kernels/gemm.h"
#include "kernels/window.h"

namespace tensorsan::kernels {

// Locates the windows of an image as the rows of a matrix: one per output pixel, with a segment per tap.
// Padding is read from a row of zeros. Where channels are few, a whole row of the window is one segment.
class WindowRows {
 public:
  // `image` is at the first of the `channels` channels that are read, and pixels are `pixel_stride` apart.
  WindowRows(const Window& window, const float* image, int64_t channels, int64_t pixel_stride);

  GemmShape ShapeFor(int64_t n) const;
  void operator()(Range rows, const DepthBlock& block, const float** pointers, float* patch) const;

 private:
  // The common case: neighbours in a line, whose windows touch no padding at the sides.
  bool IsInterior(int64_t x) const;
  void LocateInterior(const float* image, int64_t y, int64_t x, int64_t pixels, const DepthBlock& block,
                      const float** pointers) const;

  // One window, anywhere.
  void LocateTaps(const float* image, int64_t top, int64_t left, const DepthBlock& block,
                  const float** pointers) const;
  void LocateLines(const float* image, int64_t top, int64_t left, const DepthBlock& block,
                   const float** pointers, float* patch) const;

  Window window_;
  const float* image_;
  int64_t channels_;
  int64_t pixel_stride_;
  bool whole_lines_;
};

}  // namespace tensorsan::kernels
