#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "kernels/conv.h"
#include "kernels/gemm.h"
#include "kernels/layer_loops.h"

// The ways to convolve, among which conv.cc chooses.
namespace tensorsan::kernels {

inline Extents OutputShape(const ConvShape& shape) {
  return {shape.window.batch, shape.window.height.output, shape.window.width.output, shape.output_channels};
}

inline int64_t TapCount(const Window& window) { return window.height.kernel * window.width.kernel; }
inline int64_t GroupInputs(const ConvShape& shape) { return shape.input_channels / shape.groups; }
inline int64_t GroupOutputs(const ConvShape& shape) { return shape.output_channels / shape.groups; }

inline bool IsInside(int64_t position, const WindowAxis& axis) {
  return position >= 0 && position < axis.input;
}

inline bool IsIdentity(const WindowAxis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.input == axis.output;
}

inline std::shared_ptr<PackedWeights> NewWeights(const Loops& loops, const ConvShape& shape,
                                                 PackedWeights::Form form, int64_t floats) {
  return std::make_shared<PackedWeights>(loops, form, floats, shape.packed_for_one_run);
}

// What is read in place of a pixel on the padding.
alignas(kCacheLine) inline constexpr std::array<float, kMaxBlockDepth> kZeros{};

inline constexpr int64_t kLineElements = kCacheLine / sizeof(float);

// The part of a worker's scratch that Multiply and Program::Apply leave alone.
inline constexpr int64_t kSpareElements = (kWorkerScratchBytes - kGemmScratchBytes) / sizeof(float);
inline float* SpareScratch(std::byte* scratch) {
  return reinterpret_cast<float*>(scratch + kGemmScratchBytes);
}

// An odd number of cache lines, so that the planes of a transform spread over the sets of the cache.
inline int64_t PlaneStride(int64_t elements) { return elements | kLineElements; }

// The cost of multiplying `rows` by some `weights`, in multiply-adds. A weight that comes from memory takes
// about a cycle, which is two vectors of them.
inline double ProductCost(const Loops& loops, double rows, double weights) {
  return std::max({rows, 2.0 * static_cast<double>(loops.lanes), 16.0}) * weights;
}

// A convolution that can also compute any part of its output on one worker, as a link of a chain. That leaves
// SpareScratch alone.
class PartialConv : public Kernel {
 public:
  virtual const ConvShape& shape() const = 0;

  // `pixels` are counted over the whole output.
  virtual void RunPixels(const Call& call, Range pixels, std::byte* scratch) const = 0;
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

// Whether the window is one pixel high or wide, and Toom-Cook pays at the sizes that `shape` hints at.
bool SuitsToomCook(const Loops& loops, const ConvShape& shape);
PackedWeightsPtr PackToomCookConv(const Loops& loops, const void* weights, const ConvShape& shape,
                                  Workers& workers);
KernelPtr MakeToomCookConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                           const Epilogue& epilogue);

// Whether the groups are so small that a vector holds whole ones, and the window is a common one.
bool SuitsChannelTiles(const Loops& loops, const ConvShape& shape);
PackedWeightsPtr PackChannelConv(const Loops& loops, const void* weights, const ConvShape& shape);
KernelPtr MakeChannelConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                          const Epilogue& epilogue);

// For any window.
PackedWeightsPtr PackDepthwiseConv(const Loops& loops, const void* weights, const ConvShape& shape);
KernelPtr MakeDepthwiseConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                            const Epilogue& epilogue);

PackedWeightsPtr PackTransposedConv(const Loops& loops, const void* weights, const ConvShape& shape,
                                    Workers& workers);
KernelPtr MakeTransposedConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                             const Epilogue& epilogue);

}  // namespace tensorsan::kernels
