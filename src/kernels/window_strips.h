#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/layer_loops.h"
#include "kernels/packing.h"
#include "kernels/window.h"

// Products that are too shallow or too narrow for gemm.h. There, finding the rows of a tile would take about
// as long as multiplying them. A strip finds them once for a run of pixels, and its weights stay in the
// cache.
namespace tensorsan::kernels {

// kFilters, which is [output][tap][input], if dot products beat vectors of outputs that are mostly idle.
PackedWeights::Form ChooseFilterForm(const Loops& loops, int64_t taps, int64_t inputs, int64_t outputs);

inline int64_t FilterSize(const Loops& loops, PackedWeights::Form form, int64_t k, int64_t n) {
  return form == PackedWeights::Form::kFilters ? k * n : PackedSize(loops, k, n);
}

bool IsShallow(const Loops& loops, int64_t k, int64_t n);

// One group of a convolution, line by line. It skips the padding.
class WindowStrips {
 public:
  struct Target {
    float* output;  // Of the first pixel that is computed.
    int64_t step;
    Finish finish;
  };

  // A group reads `inputs` channels, and pixels are `pixel_stride` apart.
  WindowStrips(const Loops& loops, PackedWeights::Form form, const Window& window, int64_t inputs,
               int64_t pixel_stride, int64_t outputs);

  // Whether it beats Multiply, which also needs weights in panels.
  bool IsBest() const;

  // `image` is one item of the batch, from the group's first channel.
  void Run(const float* image, const float* weights, int64_t y, Range pixels, const Target& target) const;

 private:
  const Loops& loops_;
  bool dots_;
  Window window_;
  int64_t inputs_;
  int64_t pixel_stride_;
  int64_t outputs_;
  Range interior_;
};

// So many weights stay in L2 from one use to the next, and need no prefetching.
inline constexpr int64_t kCachedWeights = 144 << 10;

// Multiplies a strip of one tap row, with no finish, by whichever way is faster. `next_weights` follow it.
void MultiplyStrip(const Loops& loops, const Strip& strip, bool shallow, const float* next_weights,
                   std::byte* scratch);

}  // namespace tensorsan::kernels
