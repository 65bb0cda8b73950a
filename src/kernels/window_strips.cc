#include "kernels/window_strips.h"

#include <algorithm>

#include "kernels/gemm.h"
#include "kernels/sliding.h"

namespace tensorsan::kernels {

using Form = PackedWeights::Form;

Form ChooseFilterForm(const Loops& loops, int64_t taps, int64_t inputs, int64_t outputs) {
  constexpr int64_t kSumAcrossLanes = 5;  // In multiply-adds of vectors.
  if (outputs >= loops.lanes) return Form::kPanels;
  const int64_t dots = outputs * (taps * CeilDivide(inputs, loops.lanes) + kSumAcrossLanes);
  return 3 * dots < 2 * taps * inputs ? Form::kFilters : Form::kPanels;
}

bool IsShallow(const Loops& loops, int64_t k, int64_t n) {
  constexpr int64_t kPanelElements = 6 << 10;  // A panel stays in L1.
  constexpr int64_t kMatrixElements = 24 << 10;
  return PackedSize(loops, k, std::min(n, loops.panel_width)) <= kPanelElements &&
         PackedSize(loops, k, n) <= kMatrixElements;
}

WindowStrips::WindowStrips(const Loops& loops, Form form, const Window& window, int64_t inputs,
                           int64_t pixel_stride, int64_t outputs)
    : loops_(loops),
      dots_(form == Form::kFilters),
      window_(window),
      inputs_(inputs),
      pixel_stride_(pixel_stride),
      outputs_(outputs),
      interior_(InteriorOf(window.width)) {}

bool WindowStrips::IsBest() const {
  if (dots_) return true;
  // A pixel at the side is computed alone, which takes as long as a whole tile.
  const int64_t width = window_.width.output;
  const int64_t interior = std::min(interior_.end, width) - std::max<int64_t>(interior_.begin, 0);
  return interior >= 16 * std::max<int64_t>(width - interior, 1) &&
         IsShallow(loops_, window_.height.kernel * window_.width.kernel * inputs_, outputs_);
}

void WindowStrips::Run(const float* image, const float* weights, int64_t y, Range pixels,
                       const Target& target) const {
  const auto& [batch, height, width] = window_;
  const Range rows = TapsWithin(height, y, {0, height.input});
  const int64_t top = y * height.stride - height.pad_before + rows.begin * height.dilation;
  const bool contiguous = width.dilation == 1 && inputs_ == pixel_stride_;
  for (int64_t x = pixels.begin, end = 0; x < pixels.end; x = end) {
    const bool interior = x >= interior_.begin && x < interior_.end;
    end = interior ? std::min(interior_.end, pixels.end) : x + 1;
    const Range columns = interior ? Range{0, width.kernel} : TapsWithin(width, x, {0, width.input});
    const bool empty = rows.size() == 0 || columns.size() == 0;
    const int64_t left = x * width.stride - width.pad_before + columns.begin * width.dilation;
    const int64_t offset = (x - pixels.begin) * target.step;
    // A step that is never taken may be too large to compute.
    const Strip strip = {.input = image + (empty ? 0 : (top * width.input + left) * pixel_stride_),
                         .pixels = end - x,
                         .pixel_step = empty ? 0 : std::min(width.stride, width.input) * pixel_stride_,
                         .tap_rows = empty ? 0 : rows.size(),
                         .row_step = std::min(height.dilation, height.input) * width.input * pixel_stride_,
                         .tap_columns = contiguous ? 1 : columns.size(),
                         .column_step = std::min(width.dilation, width.input) * pixel_stride_,
                         .length = contiguous ? columns.size() * inputs_ : inputs_,
                         .weights = weights,
                         .depth = height.kernel * width.kernel * inputs_,
                         .first_weight = empty ? 0 : (rows.begin * width.kernel + columns.begin) * inputs_,
                         .weight_row_step = width.kernel * inputs_,
                         .output = target.output + offset,
                         .output_step = target.step,
                         .columns = outputs_,
                         .finish = target.finish.At(offset, 0)};
    (dots_ ? loops_.layers->dot_strip : loops_.layers->panel_strip)(strip);
  }
}

void MultiplyStrip(const Loops& loops, const Strip& strip, bool shallow, const float* next_weights,
                   std::byte* scratch) {
  if (shallow) return loops.layers->panel_strip(strip);
  const GemmShape gemm = {strip.pixels, strip.columns, strip.tap_columns, strip.length};
  const auto locate = [&](Range rows, const DepthBlock& block, const float** pointers, float* /*patch*/) {
    for (int64_t tap = block.segments.begin; tap < block.segments.end; ++tap, pointers += kTileRows) {
      const float* first = strip.input + tap * strip.column_step + block.part.begin;
      for (int64_t r = 0; r < rows.size(); ++r) pointers[r] = first + (rows.begin + r) * strip.pixel_step;
    }
  };
  Multiply(loops, gemm,
           {.a = locate,
            .packed_b = strip.weights,
            .next_b = next_weights,
            .c = strip.output,
            .c_stride = strip.output_step},
           WholeProduct(gemm), scratch);
}

}  // namespace tensorsan::kernels
