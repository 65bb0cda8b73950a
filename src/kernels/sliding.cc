#include "kernels/sliding.h"

#include <algorithm>

namespace tensorsan::kernels {

Range TapsWithin(const WindowAxis& axis, int64_t position, Range bounds) {
  const int64_t start = position * axis.stride - axis.pad_before;
  const auto taps_before = [&](int64_t bound) {
    const int64_t taps = axis.dilation == 1 ? bound - start : CeilDivide(bound - start, axis.dilation);
    return std::clamp<int64_t>(taps, 0, axis.kernel);
  };
  return {taps_before(bounds.begin), taps_before(bounds.end)};
}

Range InteriorOf(const WindowAxis& axis) {
  const int64_t last_start = axis.input - 1 - (axis.kernel - 1) * axis.dilation;
  return {CeilDivide(axis.pad_before, axis.stride),
          FloorDivide(last_start + axis.pad_before, axis.stride) + 1};
}

SlidingWindow::SlidingWindow(const Window& window, int64_t channels)
    : window_(window), channels_(channels), interior_(InteriorOf(window.width)) {}

void SlidingWindow::Run(const Call& call, FunctionRef<void(WindowRun&, const Place&)> compute,
                        FunctionRef<void(Range, std::byte*)> finish) const {
  if (channels_ == 0) return;
  const int64_t width = window_.width.output;
  const double cycles = static_cast<double>(window_.height.kernel) *
                        static_cast<double>(window_.width.kernel) *
                        static_cast<double>(CeilDivide(channels_, 8));
  ForRanges(call.workers, window_.batch * window_.height.output * width, cycles,
            [&](Range range, std::byte* scratch) {
              ForEachLine(range, width, [&](int64_t line, Range pixels) {
                // In stretches that are still in L1 when they are finished.
                const int64_t stretch = RoundUp(CeilDivide(2048, channels_), 8);
                for (int64_t x = pixels.begin; x < pixels.end; x += stretch) {
                  const int64_t end = std::min(x + stretch, pixels.end);
                  RunLine(call, line, {x, end}, compute);
                  finish({line * width + x, line * width + end}, scratch);
                }
              });
            });
}

void SlidingWindow::RunLine(const Call& call, int64_t line, Range pixels,
                            FunctionRef<void(WindowRun&, const Place&)> compute) const {
  const auto& [batch, height, width] = window_;
  const int64_t y = line % height.output;
  const Range rows = TapsWithin(height, y, {0, height.input});
  const int64_t top = line / height.output * height.input + y * height.stride - height.pad_before +
                      rows.begin * height.dilation;
  for (int64_t x = pixels.begin; x < pixels.end;) {
    const int64_t end =
        x >= interior_.begin && x < interior_.end ? std::min(interior_.end, pixels.end) : x + 1;
    const Range columns = TapsWithin(width, x, {0, width.input});
    const bool empty = rows.size() == 0 || columns.size() == 0;
    const int64_t left = x * width.stride - width.pad_before + columns.begin * width.dilation;
    const int64_t pixel = line * width.output + x;
    // A step that is never taken may be too large to compute.
    WindowRun run = {.input = FloatInput(call, 0) + (empty ? 0 : (top * width.input + left) * channels_),
                     .tap_rows = empty ? 0 : rows.size(),
                     .tap_columns = columns.size(),
                     .row_step = std::min(height.dilation, height.input) * width.input * channels_,
                     .column_step = std::min(width.dilation, width.input) * channels_,
                     .pixel_step = std::min(width.stride, width.input) * channels_,
                     .pixels = end - x,
                     .channels = channels_,
                     .output = FloatOutput(call) + pixel * channels_};
    compute(run, {pixel, y, x, empty ? 0 : rows.begin * width.kernel + columns.begin});
    x = end;
  }
}

}  // namespace tensorsan::kernels
