#pragma once

#include <array>
#include <cstdint>

#include "kernels/conv.h"
#include "kernels/gemm.h"

// The ways to convolve, among which conv.cc chooses.
namespace tensorsan::kernels {

inline Extents OutputShape(const ConvShape& shape) {
  return {shape.window.batch, shape.window.height.output, shape.window.width.output, shape.output_channels};
}

inline int64_t TapCount(const Window& window) { return window.height.kernel * window.width.kernel; }

inline bool IsInside(int64_t position, const WindowAxis& axis) {
  return position >= 0 && position < axis.input;
}

// What is read in place of a pixel on the padding.
alignas(kCacheLine) inline constexpr std::array<float, kMaxBlockDepth> kZeros{};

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

// Packs one panel, whose k runs over [tap][input], from `filters`, whose k runs over [input][tap] as in ONNX.
void PackFilters(const Loops& loops, const StridedMatrix& filters, int64_t taps, int64_t inputs,
                 int64_t columns, float* panel);

PackedWeightsPtr PackDirectConv(const Loops& loops, const void* weights, const ConvShape& shape,
                                Workers& workers);
KernelPtr MakeDirectConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                         const Epilogue& epilogue);

// The fastest form for the sizes that `shape` hints at: kPanels if Winograd would not pay.
PackedWeights::Form ChooseWinograd(const Loops& loops, ConvShape shape);
PackedWeightsPtr PackWinogradConv(const Loops& loops, const void* weights, const ConvShape& shape,
                                  PackedWeights::Form form, Workers& workers);
KernelPtr MakeWinogradConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                           const Epilogue& epilogue);

PackedWeightsPtr PackDepthwiseConv(const Loops& loops, const void* weights, const ConvShape& shape);
KernelPtr MakeDepthwiseConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                            const Epilogue& epilogue);

PackedWeightsPtr PackTransposedConv(const Loops& loops, const void* weights, const ConvShape& shape,
                                    Workers& workers);
KernelPtr MakeTransposedConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                             const Epilogue& epilogue);

}  // namespace tensorsan::kernels
