#include "kernels/window_rows.h"

#include <algorithm>

#include "kernels/conv_methods.h"

namespace tensorsan::kernels {

WindowRows::WindowRows(const Window& window, const float* image, int64_t channels, int64_t pixel_stride)
    : window_(window),
      image_(image),
      channels_(channels),
      pixel_stride_(pixel_stride),
      whole_lines_(channels == pixel_stride && channels <= 32 && window.width.dilation == 1 &&
                   channels * window.width.kernel <= kMaxBlockDepth) {}

GemmShape WindowRows::ShapeFor(int64_t n) const {
  const int64_t m = window_.batch * window_.height.output * window_.width.output;
  if (whole_lines_) return {m, n, window_.height.kernel, window_.width.kernel * channels_};
  return {m, n, TapCount(window_), channels_};
}

void WindowRows::operator()(Range rows, const DepthBlock& block, const float** pointers, float* patch) const {
  const auto& [batch, height, width] = window_;
  const int64_t line = rows.begin / width.output;
  int64_t x = rows.begin % width.output;
  int64_t y = line % height.output;
  int64_t item = line / height.output;
  if (x + rows.size() <= width.output && IsInterior(x) && IsInterior(x + rows.size() - 1)) {
    return LocateInterior(image_ + item * height.input * width.input * pixel_stride_, y, x, rows.size(),
                          block, pointers);
  }
  for (int64_t r = 0; r < rows.size(); ++r) {
    const float* image = image_ + item * height.input * width.input * pixel_stride_;
    const int64_t top = y * height.stride - height.pad_before;
    const int64_t left = x * width.stride - width.pad_before;
    if (whole_lines_) {
      LocateLines(image, top, left, block, pointers + r, patch + r * kMaxBlockDepth);
    } else {
      LocateTaps(image, top, left, block, pointers + r);
    }
    if (++x < width.output) continue;
    x = 0;
    if (++y < height.output) continue;
    y = 0;
    ++item;
  }
}

bool WindowRows::IsInterior(int64_t x) const {
  const WindowAxis& width = window_.width;
  const int64_t left = x * width.stride - width.pad_before;
  return IsInside(left, width) && IsInside(left + (width.kernel - 1) * width.dilation, width);
}

void WindowRows::LocateInterior(const float* image, int64_t y, int64_t x, int64_t pixels,
                                const DepthBlock& block, const float** pointers) const {
  const WindowAxis height = window_.height;
  const WindowAxis width = window_.width;
  const int64_t pixel_step = std::min(width.stride, width.input) * pixel_stride_;
  ForEachLine(block.segments, whole_lines_ ? 1 : width.kernel, [&](int64_t tap_row, Range taps) {
    const int64_t row = y * height.stride - height.pad_before + tap_row * height.dilation;
    const bool inside = IsInside(row, height);
    for (int64_t tap = taps.begin; tap < taps.end; ++tap, pointers += kTileRows) {
      const int64_t column = x * width.stride - width.pad_before + tap * width.dilation;
      const float* first =
          inside ? image + (row * width.input + column) * pixel_stride_ + block.part.begin : kZeros.data();
      for (int64_t r = 0; r < pixels; ++r) pointers[r] = first + (inside ? r * pixel_step : 0);
    }
  });
}

void WindowRows::LocateTaps(const float* image, int64_t top, int64_t left, const DepthBlock& block,
                            const float** pointers) const {
  const WindowAxis height = window_.height;
  const WindowAxis width = window_.width;
  ForEachLine(block.segments, width.kernel, [&](int64_t tap_row, Range taps) {
    const int64_t y = top + tap_row * height.dilation;
    for (int64_t tap = taps.begin; tap < taps.end; ++tap, pointers += kTileRows) {
      const int64_t x = left + tap * width.dilation;
      *pointers = IsInside(y, height) && IsInside(x, width)
                      ? image + (y * width.input + x) * pixel_stride_ + block.part.begin
                      : kZeros.data();
    }
  });
}

void WindowRows::LocateLines(const float* image, int64_t top, int64_t left, const DepthBlock& block,
                             const float** pointers, float* patch) const {
  const WindowAxis& height = window_.height;
  const WindowAxis& width = window_.width;
  const Range inside = {std::max<int64_t>(left, 0), std::min(left + width.kernel, width.input)};
  const int64_t length = block.part.size();
  for (int64_t tap_row = block.segments.begin; tap_row < block.segments.end;
       ++tap_row, pointers += kTileRows) {
    const int64_t y = top + tap_row * height.dilation;
    if (!IsInside(y, height) || inside.size() <= 0) {
      *pointers = kZeros.data();
      continue;
    }
    *pointers = image + (y * width.input + inside.begin) * channels_;
    if (inside.size() == width.kernel) continue;
    std::fill_n(patch, length, 0.0f);
    std::copy_n(*pointers, inside.size() * channels_, patch + (inside.begin - left) * channels_);
    *pointers = patch;
    patch += length;
  }
}

}  // namespace tensorsan::kernels
