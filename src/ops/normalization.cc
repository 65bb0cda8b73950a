#include "ops/normalization.h"

#include <algorithm>
#include <cmath>

#include "ops/rules.h"
#include "ops/strided.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

TensorType FloatsLike(const TensorType& data, int64_t lowest_rank) {
  RequireElement(data, Accepts::kFloats, "the data");
  RequireRankAtLeast(data, lowest_rank, "the data");
  return {data.element, data.shape};
}

// Calls `visit(from, to, length)` for each lane along the axis.
template <typename Visit>
void MapLanes(const Tensor& data, int64_t axis, Tensor& out, Visit visit) {
  if (out.size() == 0) return;
  const AxisSplit split = SplitAround(data.shape(), axis);
  const Wide<double> x(data);
  const Scratch<double> y(out.shape());
  for (int64_t lane = 0; lane < split.outer * split.inner; ++lane) {
    visit(Lane<const double>(x, split, lane), Lane<double>(y, split, lane), split.extent);
  }
  y.RoundInto(out);
}

double Peak(const Lane<const double>& x, int64_t length) {
  double peak = x[0];
  for (int64_t i = 1; i < length; ++i) peak = Larger(peak, x[i]);
  return peak;
}

struct Moments {
  double mean = 0;
  double variance = 0;
};

Moments MomentsOf(std::span<const double> values, bool centered = true) {
  const auto count = static_cast<double>(std::max<size_t>(values.size(), 1));
  double sum = 0;
  for (const double value : values.first(centered ? values.size() : 0)) sum += value;
  const double mean = sum / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {mean, squares / count};
}

// Writes the result, and the statistics if `out` has room for them.
void NormalizeRows(const LayerAttributes& layer, bool centered, Tensors in, std::span<Tensor> out) {
  if (out[0].size() == 0) return;
  const Shape& shape = out[0].shape();
  const int64_t rows = SplitAround(shape, layer.axis).outer;
  const int64_t length = out[0].size() / rows;
  const Wide<double> x(in[0]);
  StridedReader scales = StridedReader::Broadcasting(in[1], shape);
  StridedReader biases = StridedReader::Broadcasting(in[2] ? in[2] : Tensor::Scalar(0.0), shape);
  const Scratch<double> y(shape);
  const Scratch<double> scale({length});
  const Scratch<double> bias({length});
  const Scratch<double> means({rows});
  const Scratch<double> inverses({rows});
  for (int64_t row = 0; row < rows; ++row) {
    const Moments moments = MomentsOf(x.subspan(row * length, length), centered);
    means[row] = moments.mean;
    inverses[row] = 1 / std::sqrt(moments.variance + layer.epsilon);
    scales.Read(ElementType::kF64, scale.data(), length);
    biases.Read(ElementType::kF64, bias.data(), length);
    for (int64_t i = 0; i < length; ++i) {
      y[row * length + i] = (x[row * length + i] - moments.mean) * inverses[row] * scale[i] + bias[i];
    }
  }
  y.RoundInto(out[0]);
  if (out.size() > 1) means.RoundInto(out[1]);
  if (out.size() > 2) inverses.RoundInto(out[2]);
}

void CheckLayerOperands(Types in, int64_t axis) {
  NormalizeAxis(axis, in[0].rank());
  RequireElement(in[1], Accepts::kFloats, "the scale");
  RequireElement(in[2], Accepts::kFloats, "the bias");
  RequireBroadcastsTo(in[1], in[0].dims(), "the scale");
  RequireBroadcastsTo(in[2], in[0].dims(), "the bias");
}

void CheckPerChannel(Types in, const Dim& channels) {
  constexpr std::string_view kRoles[] = {"the data", "the scale", "the bias", "the mean", "the variance"};
  for (size_t i = 1; i < in.size(); ++i) {
    RequireElement(in[i], Accepts::kFloats, kRoles[i]);
    RequireShape(in[i], {channels}, kRoles[i]);
  }
}

// The data is [batch, channels, positions], and `moments_of(image, channel)` gives a plane's statistics.
template <typename MomentsOfPlane>
void NormalizePlanes(Tensors in, const Wide<double>& x, const AxisSplit& split, float epsilon, Tensor& out,
                     MomentsOfPlane moments_of) {
  if (out.size() == 0) return;
  const Wide<double> scale(in[1]);
  const Wide<double> bias(in[2]);
  const Scratch<double> y(out.shape());
  for (int64_t plane = 0; plane < split.outer * split.extent; ++plane) {
    const Moments moments = moments_of(plane / split.extent, plane % split.extent);
    const int64_t own = plane % split.extent / (split.extent / std::ssize(scale));
    const double factor = scale[own] / std::sqrt(moments.variance + epsilon);
    for (int64_t i = plane * split.inner; i < (plane + 1) * split.inner; ++i) {
      y[i] = (x[i] - moments.mean) * factor + bias[own];
    }
  }
  y.RoundInto(out);
}

void NormalizeGroups(Tensors in, int64_t groups, float epsilon, Tensor& out) {
  const AxisSplit split = SplitAround(out.shape(), 1);
  const Wide<double> x(in[0]);
  Moments moments;
  NormalizePlanes(in, x, split, epsilon, out, [&](int64_t image, int64_t channel) {
    const int64_t members = split.extent / groups;
    if (channel % members == 0) {
      moments = MomentsOf(x.subspan((image * split.extent + channel) * split.inner, members * split.inner));
    }
    return moments;
  });
}

void DescribeStashType(AttributeVisitor& attributes, ElementType& stash_type) {
  attributes("stash_type", stash_type);
  Require(IsFloat(stash_type), "the stash_type must be a float type, not {}", stash_type);
}

}  // namespace

TensorType SoftmaxAttributes::Infer(Types in) const {
  NormalizeAxis(axis, in[0].rank());
  return FloatsLike(in[0], 1);
}

void Softmax::Evaluate(Tensors in, Tensor& out) const {
  MapLanes(in[0], axis, out, [](const auto& x, const auto& y, int64_t length) {
    const double peak = Peak(x, length);
    double sum = 0;
    for (int64_t i = 0; i < length; ++i) sum += y[i] = std::exp(x[i] - peak);
    for (int64_t i = 0; i < length; ++i) y[i] /= sum;
  });
}

void LogSoftmax::Evaluate(Tensors in, Tensor& out) const {
  MapLanes(in[0], axis, out, [](const auto& x, const auto& y, int64_t length) {
    const double peak = Peak(x, length);
    double other_peaks = -1;  // A term of 1 would round the small ones away.
    double below = 0;
    for (int64_t i = 0; i < length; ++i) (x[i] == peak ? other_peaks : below) += std::exp(x[i] - peak);
    const double log_sum = std::log1p(other_peaks + below);
    for (int64_t i = 0; i < length; ++i) y[i] = x[i] - peak - log_sum;
  });
}

void LayerAttributes::Describe(AttributeVisitor& attributes) {
  attributes("axis", axis);
  attributes("epsilon", epsilon);
  DescribeStashType(attributes, stash_type);
}

void LayerNormalization::Infer(Types in, std::span<TensorType> out) const {
  CheckLayerOperands(in, axis);
  Dims reduced = in[0].dims();
  std::fill(reduced.begin() + NormalizeAxis(axis, in[0].rank()), reduced.end(), 1);
  SetResults(out, {FloatsLike(in[0], 1), {stash_type, reduced}, {stash_type, reduced}});
}

void LayerNormalization::Evaluate(Tensors in, std::span<Tensor> out) const {
  NormalizeRows(*this, true, in, out);
}

TensorType RMSNormalization::Infer(Types in) const {
  CheckLayerOperands(in, axis);
  return {in[1].element, FloatsLike(in[0], 1).shape};
}

void RMSNormalization::Evaluate(Tensors in, Tensor& out) const { NormalizeRows(*this, false, in, {&out, 1}); }

void BatchNormalization::Describe(AttributeVisitor& attributes) {
  attributes("epsilon", epsilon);
  attributes("momentum", momentum);
  attributes("training_mode", training_mode);
}

void BatchNormalization::Infer(Types in, std::span<TensorType> out) const {
  Require(training_mode || out.size() == 1, "only training mode gives the running statistics");
  const TensorType result = FloatsLike(in[0], 1);
  CheckPerChannel(in, in[0].rank() > 1 ? in[0].dim(1) : 1);
  SetResults(out, {result, {in[3].element, in[3].shape}, {in[4].element, in[4].shape}});
}

void BatchNormalization::Evaluate(Tensors in, std::span<Tensor> out) const {
  const AxisSplit split = in[0].rank() > 1 ? SplitAround(in[0].shape(), 1) : AxisSplit{in[0].size(), 1, 1};
  const Wide<double> mean(in[3]);
  const Wide<double> variance(in[4]);
  std::vector<Moments> moments;
  for (int64_t channel = 0; channel < split.extent; ++channel)
    moments.push_back({mean[channel], variance[channel]});
  if (training_mode) {
    const int64_t length = split.outer * split.inner;
    const Wide<double> channels(
        Transposed(in[0].Reshaped({split.outer, split.extent, split.inner}), {1, 0, 2}, ElementType::kF64));
    const Scratch<double> running_mean({split.extent});
    const Scratch<double> running_variance({split.extent});
    for (int64_t c = 0; c < split.extent; ++c) {
      moments[c] = MomentsOf(channels.subspan(c * length, length));
      running_mean[c] = std::lerp(moments[c].mean, mean[c], double{momentum});
      running_variance[c] = std::lerp(moments[c].variance, variance[c], double{momentum});
    }
    if (out.size() > 1) running_mean.RoundInto(out[1]);
    if (out.size() > 2) running_variance.RoundInto(out[2]);
  }
  NormalizePlanes(in, Wide<double>(in[0]), split, epsilon, out[0],
                  [&](int64_t /*image*/, int64_t channel) { return moments[channel]; });
}

TensorType InstanceNormalization::Infer(Types in) const {
  TensorType result = FloatsLike(in[0], 2);
  CheckPerChannel(in, in[0].dim(1));
  return result;
}

void InstanceNormalization::Evaluate(Tensors in, Tensor& out) const {
  NormalizeGroups(in, out.shape()[1], epsilon, out);
}

void GroupNormalization::Describe(AttributeVisitor& attributes) {
  attributes.Required("num_groups", num_groups);
  attributes("epsilon", epsilon);
  DescribeStashType(attributes, stash_type);
  Require(num_groups >= 1, "num_groups must be positive, not {}", num_groups);
}

TensorType GroupNormalization::Infer(Types in) const {
  TensorType result = FloatsLike(in[0], 2);
  const Dim& channels = in[0].dim(1);
  if (channels.is_constant() && channels.constant() % num_groups != 0) {
    Fail(ErrorKind::kShape, "the channels of {} do not split into {} groups", ToString(in[0].dims()),
         num_groups);
  }
  CheckPerChannel(in, in[1].dims() == Dims{Dim(num_groups)} ? num_groups : channels);
  return result;
}

void GroupNormalization::Evaluate(Tensors in, Tensor& out) const {
  NormalizeGroups(in, num_groups, epsilon, out);
}

void LpNormalization::Describe(AttributeVisitor& attributes) {
  attributes("axis", axis);
  attributes("p", p);
  Require(p == 1 || p == 2, "the attribute 'p' must be 1 or 2, not {}", p);
}

TensorType LpNormalization::Infer(Types in) const {
  NormalizeAxis(axis, in[0].rank());
  return FloatsLike(in[0], 1);
}

void LpNormalization::Evaluate(Tensors in, Tensor& out) const {
  MapLanes(in[0], axis, out, [&](const auto& x, const auto& y, int64_t length) {
    double sum = 0;
    for (int64_t i = 0; i < length; ++i) sum += p == 1 ? std::fabs(x[i]) : x[i] * x[i];
    if (sum == 0) return;
    const double norm = p == 1 ? sum : std::sqrt(sum);
    for (int64_t i = 0; i < length; ++i) y[i] = x[i] / norm;
  });
}

void LRN::Describe(AttributeVisitor& attributes) {
  attributes.Required("size", size);
  attributes("alpha", alpha);
  attributes("beta", beta);
  attributes("bias", bias);
  Require(size >= 1, "the attribute 'size' must be positive, not {}", size);
}

TensorType LRN::Infer(Types in) const { return FloatsLike(in[0], 2); }

void LRN::Evaluate(Tensors in, Tensor& out) const {
  MapLanes(in[0], 1, out, [&](const auto& x, const auto& y, int64_t channels) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int64_t last = std::min(channel + size / 2, channels - 1);
      double sum = 0;
      for (int64_t i = std::max<int64_t>(channel - (size - 1) / 2, 0); i <= last; ++i) sum += x[i] * x[i];
      y[channel] = x[channel] / std::pow(bias + alpha * sum / static_cast<double>(size), beta);
    }
  });
}

void AddNormalizationOps(OpList& list) {
  list.Add<Softmax, LogSoftmax, LayerNormalization, RMSNormalization, BatchNormalization,
           InstanceNormalization, GroupNormalization, LpNormalization, LRN>();
}

}  // namespace tensorsan
