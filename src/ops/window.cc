#include "ops/window.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "ops/rules.h"

namespace tensorsan {
namespace {

// The upper limit keeps the product of any two in range.
void VisitSizes(AttributeVisitor& attributes, std::string_view name, std::vector<int64_t>& sizes,
                int64_t lowest) {
  attributes(name, sizes);
  for (const int64_t size : sizes) {
    Require(size >= lowest && size <= INT32_MAX, "the attribute '{}' holds {}, which is out of range", name,
            size);
  }
}

}  // namespace

ImageDims ImageDims::From(const Dims& dims, bool channels_last) {
  if (channels_last) return {dims[0], dims.back(), Dims(dims.begin() + 1, dims.end() - 1)};
  return {dims[0], dims[1], Dims(dims.begin() + 2, dims.end())};
}

Dims ImageDims::InLayout(bool channels_last) const {
  Dims dims = spatial;
  dims.insert(channels_last ? dims.end() : dims.begin(), channels);
  dims.insert(dims.begin(), batch);
  return dims;
}

void WindowAttributes::Describe(AttributeVisitor& attributes) {
  attributes.Choice("auto_pad", auto_pad, {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  VisitSizes(attributes, "kernel_shape", kernel_shape, 1);
  VisitSizes(attributes, "strides", strides, 1);
  VisitSizes(attributes, "dilations", dilations, 1);
  VisitSizes(attributes, "pads", pads, 0);
  attributes("channels_last", channels_last);
  ElementCount(kernel_shape);
}

void WindowAttributes::CheckRank(size_t spatial_rank) const {
  const auto check = [&](std::string_view name, const std::vector<int64_t>& list, size_t length) {
    if (list.empty() || list.size() == length) return;
    Fail(ErrorKind::kShape, "the attribute '{}' has {} values, but data with {} spatial axes needs {}", name,
         list.size(), spatial_rank, length);
  };
  check("kernel_shape", kernel_shape, spatial_rank);
  check("strides", strides, spatial_rank);
  check("dilations", dilations, spatial_rank);
  check("pads", pads, 2 * spatial_rank);
}

SpatialAxis WindowAttributes::Stated(size_t axis) const {
  const bool padded = auto_pad == AutoPad::kNotSet && !pads.empty();
  return {.stride = strides.empty() ? 1 : strides[axis],
          .dilation = dilations.empty() ? 1 : dilations[axis],
          .pad_before = padded ? pads[axis] : 0,
          .pad_after = padded ? pads[axis + pads.size() / 2] : 0};
}

Dims WindowAttributes::Slide(const Dims& input, const Dims& kernel, bool ceil_mode) const {
  CheckRank(input.size());
  Dims output;
  for (size_t i = 0; i < input.size(); ++i) {
    const SpatialAxis axis = Stated(i);
    const Dim span = (kernel[i] - 1) * axis.dilation + 1;
    if (kernel[i].is_constant() && !span.is_constant()) Fail(ErrorKind::kLimit, "the window is too large");
    if (pads_to_same()) {
      output.push_back(CeilDiv(input[i], axis.stride));
      continue;
    }
    const Dim room = input[i] + axis.pad_before + axis.pad_after - span;
    Dim count = FloorDiv(room, axis.stride) + 1;
    if (ceil_mode && auto_pad == AutoPad::kNotSet) {
      // No window may start in the padding after the input.
      count = Min(CeilDiv(room, axis.stride) + 1, CeilDiv(input[i] + axis.pad_before, axis.stride));
    }
    if (IsNegative(count - 1)) {
      Fail(ErrorKind::kShape,
           "a window of {} does not fit in the spatial sizes {}, even when they are padded", ToString(kernel),
           ToString(input));
    }
    output.push_back(count);
  }
  return output;
}

SpatialAxes WindowAttributes::SlideOver(const Shape& data, const Shape& kernel, bool ceil_mode) const {
  const Dims input = ImageDims::From(Dims(data.begin(), data.end()), channels_last).spatial;
  const Dims output = Slide(input, Dims(kernel.begin(), kernel.end()), ceil_mode);
  SpatialAxes axes;
  for (size_t i = 0; i < input.size(); ++i) {
    SpatialAxis& axis = axes.emplace_back(Stated(i));
    axis.input = input[i].constant();
    axis.output = output[i].constant();
    axis.kernel = kernel[i];
    if (!pads_to_same()) continue;
    const int64_t left_over = axis.input - (axis.output - 1) * axis.stride;
    const int64_t total = std::max<int64_t>((axis.kernel - 1) * axis.dilation + 1 - left_over, 0);
    axis.pad_before = auto_pad == AutoPad::kSameUpper ? total / 2 : total - total / 2;
    axis.pad_after = total - axis.pad_before;
  }
  return axes;
}

ImageLayout::ImageLayout(const Shape& shape, bool channels_last)
    : batch(shape[0]),
      channels(channels_last ? shape.back() : shape[1]),
      positions(ElementCount(std::span(shape).subspan(channels_last ? 1 : 2, shape.size() - 2))),
      channel_stride(channels_last ? 1 : positions),
      position_stride(channels_last ? channels : 1) {}

void FindTaps(const SpatialAxes& axes, int64_t output_position, std::vector<Tap>& taps) {
  // From the last axis to the first, each axis repeats the taps found so far.
  taps.assign(1, Tap());
  Tap stride{1, 1};
  for (size_t i = axes.size(); i-- > 0;) {
    const SpatialAxis& axis = axes[i];
    const int64_t start = output_position % axis.output * axis.stride - axis.pad_before;
    const int64_t first = std::max<int64_t>(CeilDivide(-start, axis.dilation), 0);
    const int64_t end = std::min(CeilDivide(axis.input - start, axis.dilation), axis.kernel);
    if (first >= end) return taps.clear();
    const int64_t count = std::ssize(taps);
    taps.resize(count * (end - first));
    for (int64_t t = end - 1; t >= first; --t) {
      for (int64_t j = 0; j < count; ++j) {
        taps[(t - first) * count + j] = {taps[j].index + t * stride.index,
                                         taps[j].position + (start + t * axis.dilation) * stride.position};
      }
    }
    output_position /= axis.output;
    stride = {stride.index * axis.kernel, stride.position * axis.input};
  }
}

}  // namespace tensorsan
