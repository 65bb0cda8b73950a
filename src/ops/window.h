#pragma once

#include <cstdint>
#include <vector>

#include "ir/op.h"

// The geometry that convolutions and pools share.
namespace tensorsan {

enum class AutoPad : uint8_t { kNotSet, kValid, kSameUpper, kSameLower };

// Tap t of output position o reads input position o * stride + t * dilation - pad_before. In a transposed
// convolution, input and output swap roles in that formula, and the padding may be negative.
struct SpatialAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;  // Without the overhang that ceil_mode may add.
};

using SpatialAxes = std::vector<SpatialAxis>;

// An image's sizes, whatever its layout.
struct ImageDims {
  Dim batch;
  Dim channels;
  Dims spatial;

  static ImageDims From(const Dims& dims, bool channels_last);
  Dims InLayout(bool channels_last) const;
};

// An empty list means the default on every axis.
struct WindowAttributes {
  AutoPad auto_pad = AutoPad::kNotSet;
  std::vector<int64_t> kernel_shape;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  std::vector<int64_t> pads;
  bool channels_last = false;  // Not in ONNX: data and result are [batch, spatial..., channels].

  void Describe(AttributeVisitor& attributes);
  bool pads_to_same() const { return auto_pad == AutoPad::kSameUpper || auto_pad == AutoPad::kSameLower; }

  // Throws unless each list suits this number of spatial axes.
  void CheckRank(size_t spatial_rank) const;

  // The stride, dilation and explicit padding of one axis.
  SpatialAxis Stated(size_t axis) const;

  // The result's spatial sizes.
  Dims Slide(const Dims& input, const Dims& kernel, bool ceil_mode) const;

  // The same for static sizes, in full. `data` is the whole shape, in this layout.
  SpatialAxes SlideOver(const Shape& data, const Shape& kernel, bool ceil_mode) const;
};

// Finds an image's elements in either layout. A position is row-major over the spatial axes.
struct ImageLayout {
  ImageLayout(const Shape& shape, bool channels_last);

  int64_t At(int64_t image, int64_t channel, int64_t position) const {
    return image * channels * positions + channel * channel_stride + position * position_stride;
  }

  int64_t batch;
  int64_t channels;
  int64_t positions;
  int64_t channel_stride;
  int64_t position_stride;
};

struct Tap {
  int64_t index = 0;     // Row-major in the kernel.
  int64_t position = 0;  // Row-major in the input.
};

// The taps of one output position's window that fall inside the input, in row-major order.
void FindTaps(const SpatialAxes& axes, int64_t output_position, std::vector<Tap>& taps);

}  // namespace tensorsan
