#include "ops/pooling.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "ops/reduction.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

TensorType InferPool(const PoolAttributes& pool, const TensorType& data, Accepts accepts) {
  RequireElement(data, accepts, "the data");
  RequireRank(data, std::ssize(pool.kernel_shape) + 2, "the data");
  ImageDims image = ImageDims::From(data.dims(), pool.channels_last);
  image.spatial =
      pool.Slide(image.spatial, Dims(pool.kernel_shape.begin(), pool.kernel_shape.end()), pool.ceil_mode);
  return {data.element, image.InLayout(pool.channels_last)};
}

// One channel of one image, under one window.
struct PoolWindow {
  std::span<const Tap> taps;
  int64_t plane = 0;     // Counts channels across the batch.
  int64_t position = 0;  // Of the result, in its plane.
  int64_t result = 0;    // Its offset.
  int64_t first = 0;     // The offset of the plane in the data.
  int64_t stride = 1;

  int64_t At(const Tap& tap) const { return first + tap.position * stride; }
};

template <typename Visit>
void ForEachWindow(const PoolAttributes& pool, const Shape& data, const Shape& result, Visit visit) {
  if (ElementCount(result) == 0) return;
  const SpatialAxes axes = pool.Resolve(data);
  const ImageLayout from(data, pool.channels_last);
  const ImageLayout to(result, pool.channels_last);
  std::vector<Tap> taps;
  for (int64_t position = 0; position < to.positions; ++position) {
    if (from.positions > 0) FindTaps(axes, position, taps);
    for (int64_t image = 0; image < to.batch; ++image) {
      for (int64_t channel = 0; channel < to.channels; ++channel) {
        visit(PoolWindow{taps, image * to.channels + channel, position, to.At(image, channel, position),
                         from.At(image, channel, 0), from.position_stride});
      }
    }
  }
}

// The number of a window's taps that fall on the input or its padding.
int64_t PaddedTapCount(const SpatialAxes& axes, int64_t position) {
  int64_t count = 1;
  for (size_t i = axes.size(); i-- > 0; position /= axes[i].output) {
    const SpatialAxis& axis = axes[i];
    const int64_t room = axis.pad_before + axis.input + axis.pad_after - position % axis.output * axis.stride;
    count *= std::min(axis.kernel, CeilDivide(room, axis.dilation));
  }
  return count;
}

int64_t ColumnMajor(const SpatialAxes& axes, int64_t position) {
  int64_t flipped = 0;
  for (size_t i = axes.size(); i-- > 0; position /= axes[i].input) {
    flipped = flipped * axes[i].input + position % axes[i].input;
  }
  return flipped;
}

void DescribeNorm(AttributeVisitor& attributes, int64_t& p) {
  attributes("p", p);
  Require(p >= 1, "the attribute 'p' must be positive, not {}", p);
}

std::vector<int64_t> SpatialAxisNumbers(const Tensor& data) {
  std::vector<int64_t> axes = AllAxes(data.rank());
  return {axes.begin() + 2, axes.end()};
}

}  // namespace

void PoolAttributes::Describe(AttributeVisitor& attributes) {
  WindowAttributes::Describe(attributes);
  attributes("ceil_mode", ceil_mode);
  Require(!attributes.reading() || !kernel_shape.empty(), "the attribute 'kernel_shape' is missing");
}

double PoolAttributes::Flops(Types /*in*/, const TensorType& out) const {
  return CountOf(out) * static_cast<double>(ElementCount(kernel_shape));
}

void MaxPool::Describe(AttributeVisitor& attributes) {
  PoolAttributes::Describe(attributes);
  attributes("storage_order", storage_order);
}

void MaxPool::Infer(Types in, std::span<TensorType> out) const {
  const TensorType values = InferPool(*this, in[0], Accepts::kNumbers);
  SetResults(out, {values, {ElementType::kI64, values.shape}});
}

void MaxPool::Evaluate(Tensors in, std::span<Tensor> out) const {
  const SpatialAxes axes = Resolve(in[0].shape());
  const int64_t positions = ImageLayout(in[0].shape(), channels_last).positions;
  const ElementType element = in[0].element();
  const std::span<int64_t> indices = out.size() > 1 ? out[1].mutable_values<int64_t>() : std::span<int64_t>();
  WithWideType(element, [&]<typename T>(T) {
    const Wide<T> x(in[0]);
    const Scratch<T> y(out[0].shape());
    T lowest = LowestOf<T>(element);
    if constexpr (std::is_floating_point_v<T>) lowest = -LargestFinite(element);
    ForEachWindow(*this, in[0].shape(), out[0].shape(), [&](const PoolWindow& window) {
      T best = lowest;
      int64_t place = -1;
      for (const Tap& tap : window.taps) {
        const T value = x[window.At(tap)];
        if (place >= 0 && !Below(best, value) && !(IsNanValue(value) && !IsNanValue(best))) continue;
        best = value;
        place = tap.position;
      }
      y[window.result] = best;
      if (indices.empty()) return;
      indices[window.result] =
          place < 0 ? -1 : window.plane * positions + (storage_order ? ColumnMajor(axes, place) : place);
    });
    y.RoundInto(out[0]);
  });
}

Tensor MaxPool::Spread(Tensors /*in*/, const Tensor& mask) const {
  const TensorType type = InferPool(*this, TensorType::Of(mask.element(), mask.shape()), Accepts::kAll);
  Tensor spread = Tensor::Zeros(ElementType::kBool, *type.StaticShape());
  Evaluate(std::vector{mask}, {&spread, 1});
  return spread;
}

void AveragePool::Describe(AttributeVisitor& attributes) {
  PoolAttributes::Describe(attributes);
  attributes("count_include_pad", count_include_pad);
}

TensorType AveragePool::Infer(Types in) const { return InferPool(*this, in[0], Accepts::kFloats); }

void AveragePool::Evaluate(Tensors in, Tensor& out) const {
  const SpatialAxes axes = Resolve(in[0].shape());
  const Wide<double> x(in[0]);
  const Scratch<double> y(out.shape());
  int64_t count = 0;
  ForEachWindow(*this, in[0].shape(), out.shape(), [&](const PoolWindow& window) {
    if (window.taps.empty()) return;
    if (window.plane == 0)
      count = count_include_pad ? PaddedTapCount(axes, window.position) : std::ssize(window.taps);
    double sum = 0;
    for (const Tap& tap : window.taps) sum += x[window.At(tap)];
    y[window.result] = sum / static_cast<double>(count);
  });
  y.RoundInto(out);
}

void LpPool::Describe(AttributeVisitor& attributes) {
  PoolAttributes::Describe(attributes);
  DescribeNorm(attributes, p);
}

TensorType LpPool::Infer(Types in) const { return InferPool(*this, in[0], Accepts::kFloats); }

void LpPool::Evaluate(Tensors in, Tensor& out) const {
  const Wide<double> x(in[0]);
  const Scratch<double> y(out.shape());
  ForEachWindow(*this, in[0].shape(), out.shape(), [&](const PoolWindow& window) {
    double sum = 0;
    for (const Tap& tap : window.taps) sum += std::pow(std::fabs(x[window.At(tap)]), p);
    y[window.result] = std::pow(sum, 1.0 / static_cast<double>(p));
  });
  y.RoundInto(out);
}

TensorType GlobalPool::Infer(Types in) const {
  RequireElement(in[0], Accepts::kFloats, "the data");
  RequireRankAtLeast(in[0], 2, "the data");
  Dims dims = in[0].dims();
  std::fill(dims.begin() + 2, dims.end(), 1);
  return {in[0].element, std::move(dims)};
}

void GlobalAveragePool::Evaluate(Tensors in, Tensor& out) const {
  ReduceInto(ReduceKind::kMean, in[0], SpatialAxisNumbers(in[0]), out);
}

void GlobalMaxPool::Evaluate(Tensors in, Tensor& out) const {
  ReduceInto(ReduceKind::kMax, in[0], SpatialAxisNumbers(in[0]), out);
}

void GlobalLpPool::Describe(AttributeVisitor& attributes) { DescribeNorm(attributes, p); }

void GlobalLpPool::Evaluate(Tensors in, Tensor& out) const {
  if (in[0].size() == 0) return;
  LpPool whole;
  whole.p = p;
  whole.kernel_shape.assign(in[0].shape().begin() + 2, in[0].shape().end());
  whole.Evaluate(in, out);
}

void AddPoolingOps(OpList& list) {
  list.Add<MaxPool, AveragePool, LpPool, GlobalAveragePool, GlobalMaxPool, GlobalLpPool>();
}

}  // namespace tensorsan
