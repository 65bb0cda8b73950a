#include "ops/convolution.h"

#include <algorithm>

#include "ops/rules.h"
#include "ops/strided.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

void DescribeGroup(AttributeVisitor& attributes, int64_t& group) {
  attributes("group", group);
  Require(group >= 1 && group <= INT32_MAX, "the number of groups, {}, is out of range", group);
}

// Lowering leaves large filters in the 16 bits that they are stored in.
bool HasNarrowWeights(Types in) {
  return in[0].element == ElementType::kF32 && IsFloat(in[1].element) && ByteWidth(in[1].element) == 2;
}

// Checks what both kinds share, and gives the kernel's sizes.
Dims CheckOperands(Types in, const WindowAttributes& window, int64_t group, bool transposed) {
  const TensorType& weights = in[1];
  RequireElement(in[0], Accepts::kFloats, "the data");
  if (transposed || !HasNarrowWeights(in)) RequireSameElement(in[0], weights);
  RequireSameElement(in[0], in[2]);
  RequireRankAtLeast(weights, 3, "the weights");
  RequireRank(in[0], weights.rank(), "the data");
  window.CheckRank(weights.rank() - 2);
  if (weights.dim(0).is_constant() && weights.dim(0).constant() % group != 0) {
    Fail(ErrorKind::kShape, "the weights {} do not split into {} groups", ToString(weights.dims()), group);
  }
  const Dim grouped = weights.dim(1) * group;
  if (weights.dim(1).is_constant() && !grouped.is_constant())
    Fail(ErrorKind::kLimit, "the weights are too large");
  const Dim& needed = transposed ? weights.dim(0) : grouped;
  if (in[0].shape && Conflict(in[0].dim(window.channels_last ? -1 : 1), needed)) {
    Fail(ErrorKind::kShape, "the data has {} channels, but the weights {} need {}",
         in[0].dim(window.channels_last ? -1 : 1).ToString(), ToString(weights.dims()), needed.ToString());
  }
  RequireShape(in[2], {transposed ? grouped : weights.dim(0)}, "the bias");
  Dims kernel(weights.dims().begin() + 2, weights.dims().end());
  for (size_t i = 0; i < kernel.size(); ++i) {
    if (kernel[i] == 0)
      Fail(ErrorKind::kShape, "the weights {} have an empty kernel", ToString(weights.dims()));
    if (!window.kernel_shape.empty() && Conflict(kernel[i], window.kernel_shape[i])) {
      Fail(ErrorKind::kShape, "the weights {} do not have the kernel_shape {}", ToString(weights.dims()),
           ToString(window.kernel_shape));
    }
  }
  return kernel;
}

Scratch<double> StartFromBias(const Tensor& bias, const Tensor& out, bool channels_last) {
  const Scratch<double> y(out.shape());
  if (!bias) return y;
  std::vector<int64_t> strides(out.rank());
  strides[channels_last ? out.rank() - 1 : 1] = 1;
  StridedReader(bias, out.shape(), strides).Read(ElementType::kF64, y.data(), out.size());
  return y;
}

// The size that a transposed convolution reaches before its padding is cut off.
Dim FullSize(const ConvTranspose& conv, size_t axis, const Dim& input, const Dim& kernel) {
  const SpatialAxis stated = conv.Stated(axis);
  const int64_t extra = conv.output_padding.empty() ? 0 : conv.output_padding[axis];
  return (input - 1) * stated.stride + (kernel - 1) * stated.dilation + 1 + extra;
}

Dim TransposedSize(const ConvTranspose& conv, size_t axis, const Dims& input, const Dim& kernel) {
  const SpatialAxis stated = conv.Stated(axis);
  const Dim full = FullSize(conv, axis, input[axis], kernel);
  if (input[axis].is_constant() && kernel.is_constant() && !full.is_constant()) {
    Fail(ErrorKind::kLimit, "the window is too large");
  }
  if (!conv.output_shape.empty()) return conv.output_shape[conv.output_shape.size() - input.size() + axis];
  if (conv.pads_to_same()) return input[axis] * stated.stride;
  return AsSize(full - stated.pad_before - stated.pad_after, "the padding");
}

double WeightsPerChannel(const TensorType& weights) {
  return CountOf(weights) / std::max(static_cast<double>(weights.dim(0).constant()), 1.0);
}

}  // namespace

void Conv::Describe(AttributeVisitor& attributes) {
  WindowAttributes::Describe(attributes);
  DescribeGroup(attributes, group);
}

TensorType Conv::Infer(Types in) const {
  if (!in[1] || !in[1].shape) return {in[0].element};
  const Dims kernel = CheckOperands(in, *this, group, false);
  ImageDims image = ImageDims::From(in[0].shape ? in[0].dims() : UnknownDims(in[1].rank()), channels_last);
  image.channels = in[1].dim(0);
  image.spatial = Slide(image.spatial, kernel, false);
  return {in[HasNarrowWeights(in) ? 0 : 1].element, image.InLayout(channels_last)};
}

SpatialAxes Conv::Resolve(const Shape& data, const Shape& weights) const {
  return SlideOver(data, Shape(weights.begin() + 2, weights.end()), false);
}

void Conv::Evaluate(Tensors in, Tensor& out) const {
  const Scratch<double> y = StartFromBias(in[2], out, channels_last);
  if (out.size() == 0 || in[1].size() == 0) return y.RoundInto(out);
  const SpatialAxes axes = Resolve(in[0].shape(), in[1].shape());
  const ImageLayout from(in[0].shape(), channels_last);
  const ImageLayout to(out.shape(), channels_last);
  const Wide<double> x(in[0]);
  const Wide<double> weights(in[1]);
  const int64_t depth = in[1].size() / to.channels;
  const int64_t kernel = SplitAround(in[1].shape(), 1).inner;
  const Scratch<double> patch({from.channels, kernel});
  std::vector<Tap> taps;
  for (int64_t position = 0; position < to.positions; ++position) {
    FindTaps(axes, position, taps);
    if (std::ssize(taps) < kernel) std::ranges::fill(patch, 0.0);
    for (int64_t image = 0; image < to.batch; ++image) {
      for (int64_t channel = 0; channel < from.channels; ++channel) {
        for (const Tap& tap : taps)
          patch[channel * kernel + tap.index] = x[from.At(image, channel, tap.position)];
      }
      for (int64_t filter = 0; filter < to.channels; ++filter) {
        const int64_t own_group = filter / (to.channels / group);
        y[to.At(image, filter, position)] += Dot(&patch[own_group * depth], &weights[filter * depth], depth);
      }
    }
  }
  y.RoundInto(out);
}

double Conv::Flops(Types in, const TensorType& out) const {
  return 2 * CountOf(out) * WeightsPerChannel(in[1]);
}

void ConvTranspose::Describe(AttributeVisitor& attributes) {
  WindowAttributes::Describe(attributes);
  DescribeGroup(attributes, group);
  attributes("output_padding", output_padding);
  attributes("output_shape", output_shape);
  for (const auto* list : {&output_padding, &output_shape}) {
    for (const int64_t size : *list)
      Require(size >= 0 && size <= INT32_MAX, "the size {} is out of range", size);
  }
}

TensorType ConvTranspose::Infer(Types in) const {
  const Dims kernel = CheckOperands(in, *this, group, true);
  const size_t rank = kernel.size();
  // Some exporters put the batch and the channels in output_shape too.
  if ((!output_padding.empty() && output_padding.size() != rank) ||
      (!output_shape.empty() && output_shape.size() != rank && output_shape.size() != rank + 2)) {
    Fail(ErrorKind::kShape, "output_padding and output_shape need a value for each of the {} spatial axes",
         rank);
  }
  const ImageDims input = ImageDims::From(in[0].dims(), channels_last);
  ImageDims output{input.batch, in[1].dim(1) * group};
  for (size_t i = 0; i < rank; ++i)
    output.spatial.push_back(TransposedSize(*this, i, input.spatial, kernel[i]));
  return {in[0].element, output.InLayout(channels_last)};
}

SpatialAxes ConvTranspose::Resolve(const Shape& data, const Shape& weights) const {
  const Dims input = ImageDims::From(Dims(data.begin(), data.end()), channels_last).spatial;
  SpatialAxes axes;
  for (size_t i = 0; i < input.size(); ++i) {
    SpatialAxis& axis = axes.emplace_back(Stated(i));
    axis.input = input[i].constant();
    axis.kernel = weights[i + 2];
    axis.output = TransposedSize(*this, i, input, axis.kernel).constant();
    const int64_t excess = FullSize(*this, i, axis.input, axis.kernel).constant() - axis.output;
    if (!output_shape.empty() || pads_to_same()) {
      const int64_t total = std::max<int64_t>(excess, 0);
      axis.pad_before = auto_pad == AutoPad::kSameUpper ? total / 2 : total - total / 2;
    }
    axis.pad_after = excess - axis.pad_before - (output_padding.empty() ? 0 : output_padding[i]);
  }
  return axes;
}

void ConvTranspose::Evaluate(Tensors in, Tensor& out) const {
  const Scratch<double> y = StartFromBias(in[2], out, channels_last);
  if (out.size() == 0 || in[0].size() == 0) return y.RoundInto(out);
  SpatialAxes axes = Resolve(in[0].shape(), in[1].shape());
  for (SpatialAxis& axis : axes) std::swap(axis.input, axis.output);
  const ImageLayout from(in[0].shape(), channels_last);
  const ImageLayout to(out.shape(), channels_last);
  const int64_t depth = from.channels / group;
  const int64_t kernel = SplitAround(in[1].shape(), 1).inner;
  const Wide<double> x(in[0]);
  const Wide<double> weights(Transposed(in[1].Reshaped({group, depth, to.channels / group, kernel}),
                                        {0, 2, 3, 1}, ElementType::kF64));
  const Scratch<double> pixel({from.channels});
  std::vector<Tap> taps;
  for (int64_t position = 0; position < from.positions; ++position) {
    FindTaps(axes, position, taps);
    for (int64_t image = 0; image < to.batch; ++image) {
      for (int64_t channel = 0; channel < from.channels; ++channel)
        pixel[channel] = x[from.At(image, channel, position)];
      for (int64_t filter = 0; filter < to.channels; ++filter) {
        const double* own_group = &pixel[filter / (to.channels / group) * depth];
        for (const Tap& tap : taps) {
          y[to.At(image, filter, tap.position)] +=
              Dot(own_group, &weights[(filter * kernel + tap.index) * depth], depth);
        }
      }
    }
  }
  y.RoundInto(out);
}

double ConvTranspose::Flops(Types in, const TensorType& /*out*/) const {
  return 2 * CountOf(in[0]) * WeightsPerChannel(in[1]);
}

void AddConvolutionOps(OpList& list) { list.Add<Conv, ConvTranspose>(); }

}  // namespace tensorsan
