#include "ops/resize.h"

#include <algorithm>
#include <cmath>

#include "ops/rules.h"
#include "ops/strided.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

using Contribution = Resize::Contribution;
using Coordinates = Resize::Coordinates;

constexpr size_t kRoi = 1;
constexpr size_t kScales = 2;
constexpr size_t kSizes = 3;

// How one axis is resized. Its scale is the fraction to / from, so that ties between positions stay exact.
struct Stretch {
  int64_t input = 0;
  int64_t output = 0;
  double to = 1;
  double from = 1;
  bool scale_is_float = false;
  double roi_start = 0;
  double roi_end = 1;

  bool changes() const { return input != output || to != from || roi_start != 0 || roi_end != 1; }
};

bool IsGiven(const TensorType& type) { return type && Product(type.dims()) != 0; }

std::vector<int64_t> ResizedAxes(const Resize& resize, int64_t rank) {
  return resize.axes.empty() ? AllAxes(rank) : NormalizeAxes(resize.axes, rank);
}

Dim RoundedDown(double size) {
  if (!(size < 0x1p62)) Fail(ErrorKind::kLimit, "the resized size {} is too large", size);
  return static_cast<int64_t>(size);
}

Dim Scaled(const Dim& size, double scale) {
  Require(std::isgreater(scale, 0.0), "a scale must be positive, not {}", scale);
  constexpr int64_t kExactSteps = 256;
  if (const double steps = scale * kExactSteps; steps == std::floor(steps) && steps < INT32_MAX) {
    return FloorDiv(size * static_cast<int64_t>(steps), kExactSteps);
  }
  if (!size.is_constant()) return Dim::Unknown();
  // In float32, as exporters reckon it: 0.7f is a little under 0.7, yet ten times it is meant to be 7.
  return RoundedDown(static_cast<float>(std::min(static_cast<double>(size.constant()) * scale, 0x1p62)));
}

// The one scale, as (to, from), that keeps the aspect ratio.
std::pair<double, double> CommonScale(const Resize& resize, const Shape& input,
                                      const std::vector<int64_t>& axes, const std::vector<int64_t>& sizes) {
  std::pair<double, double> best{0, 0};
  for (size_t i = 0; i < axes.size(); ++i) {
    const std::pair<double, double> scale(sizes[i], input[axes[i]]);
    const double excess = scale.first * best.second - best.first * scale.second;
    const bool better =
        resize.keep_aspect_ratio_policy == Resize::AspectPolicy::kNotLarger ? excess < 0 : excess > 0;
    if (scale.second != 0 && (best.second == 0 || better)) best = scale;
  }
  return best.second != 0 ? best : std::pair(1.0, 1.0);
}

// The new sizes of the resized axes.
Dims SizesFromSizes(const Resize& resize, Types in, const std::vector<int64_t>& axes) {
  RequireShape(in[kSizes], {Dim(std::ssize(axes))}, "the sizes");
  Dims sizes = IntegerList(in[kSizes], "the sizes").value_or(UnknownDims(std::ssize(axes)));
  for (Dim& size : sizes) size = AsSize(size, "the sizes");
  if (resize.keep_aspect_ratio_policy == Resize::AspectPolicy::kStretch) return sizes;
  const auto input = in[0].StaticShape();
  const auto limits = ConstantList(in[kSizes], "the sizes");
  if (!input || !limits) return UnknownDims(std::ssize(axes));
  const auto [to, from] = CommonScale(resize, *input, axes, *limits);
  for (size_t i = 0; i < axes.size(); ++i)
    sizes[i] = RoundedDown(static_cast<double>((*input)[axes[i]]) * to / from + 0.5);
  return sizes;
}

Dims SizesFromScales(Types in, const std::vector<int64_t>& axes) {
  RequireElement(in[kScales], Accepts::kFloats, "the scales");
  RequireShape(in[kScales], {Dim(std::ssize(axes))}, "the scales");
  Dims sizes = UnknownDims(std::ssize(axes));
  if (const Tensor& scales = in[kScales].constant) {
    for (int64_t i = 0; i < scales.size(); ++i) sizes[i] = Scaled(in[0].dim(axes[i]), scales.FloatAt(i));
  }
  return sizes;
}

std::vector<Stretch> Stretches(const Resize& resize, Types in) {
  const Shape input = in[0].StaticShape().value();
  const Shape output = resize.Infer(in).StaticShape().value();
  std::vector<Stretch> stretches;
  for (size_t axis = 0; axis < input.size(); ++axis) stretches.push_back({input[axis], output[axis]});
  const std::vector<int64_t> axes = ResizedAxes(resize, in[0].rank());
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    Stretch& stretch = stretches[axes[i]];
    if (!IsGiven(in[kSizes])) {
      stretch.to = in[kScales].constant.FloatAt(i);
      stretch.scale_is_float = true;
    } else if (resize.keep_aspect_ratio_policy == Resize::AspectPolicy::kStretch) {
      stretch.to = static_cast<double>(stretch.output);
      stretch.from = static_cast<double>(stretch.input);
    } else {
      std::tie(stretch.to, stretch.from) =
          CommonScale(resize, input, axes, in[kSizes].KnownValue().Integers());
    }
    if (resize.coordinate_transformation_mode == Coordinates::kTfCropAndResize && IsGiven(in[kRoi])) {
      stretch.roi_start = in[kRoi].constant.FloatAt(i);
      stretch.roi_end = in[kRoi].constant.FloatAt(i + std::ssize(axes));
    }
  }
  return stretches;
}

// Where a result position lies in the input. Absent if it takes the extrapolation value.
std::optional<double> Locate(const Resize& resize, const Stretch& axis, int64_t position) {
  const auto x = static_cast<double>(position);
  if (!axis.changes()) return x;
  const auto last_input = static_cast<double>(axis.input - 1);
  const auto last_output = static_cast<double>(axis.output - 1);
  const auto unscaled = [&](double offset) -> double {
    const double exact = offset * axis.from / axis.to;
    // A float32 scale is inexact, and only rounding as coarse finds the ties that its author meant.
    const bool coarse = axis.scale_is_float && resize.mode == Resize::Mode::kNearest && exact < 0x1p22;
    return coarse ? static_cast<float>(exact) : exact;
  };
  switch (resize.coordinate_transformation_mode) {
    case Coordinates::kHalfPixel:
      return unscaled(x + 0.5) - 0.5;
    case Coordinates::kHalfPixelSymmetric:
      return (last_input + 1 - unscaled(last_output + 1)) / 2 + unscaled(x + 0.5) - 0.5;
    case Coordinates::kPytorchHalfPixel:
      return axis.output > 1 ? unscaled(x + 0.5) - 0.5 : 0;
    case Coordinates::kAlignCorners:
      return x * last_input / std::max(last_output, 1.0);
    case Coordinates::kAsymmetric:
      return unscaled(x);
    case Coordinates::kTfHalfPixelForNn:
      return unscaled(x + 0.5);
    case Coordinates::kTfCropAndResize:
      break;
  }
  const double share = axis.output > 1 ? x / std::max(last_output, 1.0) : 0.5;
  const double place = std::lerp(axis.roi_start, axis.roi_end, share) * last_input;
  return place >= 0 && place <= last_input ? std::optional(place) : std::nullopt;
}

double RoundToPosition(Resize::NearestMode mode, double place) {
  using enum Resize::NearestMode;
  if (mode == kRoundPreferFloor) return std::ceil(place - 0.5);
  if (mode == kRoundPreferCeil) return std::floor(place + 0.5);
  return mode == kFloor ? std::floor(place) : std::ceil(place);
}

int64_t NearestPosition(const Resize& resize, const Stretch& axis, double place) {
  return std::clamp<int64_t>(static_cast<int64_t>(RoundToPosition(resize.nearest_mode, place)), 0,
                             axis.input - 1);
}

double FilterWeight(const Resize& resize, double distance) {
  if (resize.mode == Resize::Mode::kLinear) return std::max(1 - distance, 0.0);
  const double a = resize.cubic_coeff_a;
  if (distance < 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

// Leaves out zero weights, which would make NaN of an infinite neighbour.
void FindContributions(const Resize& resize, const Stretch& axis, double place,
                       std::vector<Contribution>& found) {
  const double widening = resize.antialias ? std::max(axis.from / axis.to, 1.0) : 1;
  const double reach = (resize.mode == Resize::Mode::kLinear ? 1 : 2) * widening;
  found.clear();
  double total = 0;
  for (auto i = static_cast<int64_t>(std::ceil(place - reach)); static_cast<double>(i) <= place + reach;
       ++i) {
    const double weight = FilterWeight(resize, std::fabs(static_cast<double>(i) - place) / widening);
    const int64_t inside = std::clamp<int64_t>(i, 0, axis.input - 1);
    if (weight == 0 || (resize.exclude_outside && inside != i)) continue;
    found.push_back({inside, weight});
    total += weight;
  }
  for (Contribution& contribution : found) contribution.weight /= total;
}

Tensor InterpolateAxis(const Resize& resize, const Tensor& data, int64_t axis, const Stretch& stretch) {
  const auto [outer, extent, inner] = SplitAround(data.shape(), axis);
  Shape shape = data.shape();
  shape[axis] = stretch.output;
  const Wide<double> x(data);
  const Scratch<double> y(shape);
  std::vector<std::vector<Contribution>> filters(stretch.output);
  for (int64_t i = 0; i < stretch.output; ++i) {
    if (const auto place = Locate(resize, stretch, i)) FindContributions(resize, stretch, *place, filters[i]);
  }
  double* to = y.data();
  for (int64_t block = 0; block < outer; ++block) {
    for (const std::vector<Contribution>& filter : filters) {
      for (const auto& [position, weight] : filter) {
        const double* from = &x[(block * extent + position) * inner];
        for (int64_t i = 0; i < inner; ++i) to[i] += weight * from[i];
      }
      to += inner;
    }
  }
  return y.tensor();
}

// The filters are separable. Shrinking axes go first, so that no step is larger than both data and result.
Tensor Interpolate(const Resize& resize, Tensor data, const std::vector<Stretch>& stretches) {
  for (const bool shrinks : {true, false}) {
    for (int64_t axis = data.rank() - 1; axis >= 0; --axis) {
      const Stretch& stretch = stretches[axis];
      if (stretch.changes() && (stretch.output < stretch.input) == shrinks) {
        data = InterpolateAxis(resize, data, axis, stretch);
      }
    }
  }
  return data;
}

Tensor RoundedToIntegers(const Tensor& values, ElementType element) {
  const Wide<double> x(values);
  const Scratch<double> y(values.shape());
  const auto lowest = static_cast<double>(LowestOf<int64_t>(element));
  const auto highest = static_cast<double>(HighestOf<uint64_t>(element));
  for (size_t i = 0; i < x.size(); ++i) y[i] = std::clamp(std::nearbyint(x[i]), lowest, highest);
  return y.tensor();
}

// For each axis and result position, `source(stretch, position, place)`, or -1 where it is extrapolated.
template <typename Source>
std::vector<std::vector<int64_t>> MapPositions(const Resize& resize, const std::vector<Stretch>& stretches,
                                               Source source) {
  std::vector<std::vector<int64_t>> sources;
  for (const Stretch& stretch : stretches) {
    std::vector<int64_t>& positions = sources.emplace_back(stretch.output);
    for (int64_t i = 0; i < stretch.output; ++i) {
      const std::optional<double> place = Locate(resize, stretch, i);
      positions[i] = place ? source(stretch, i, *place) : -1;
    }
  }
  return sources;
}

}  // namespace

void Resize::Describe(AttributeVisitor& attributes) {
  attributes.Choice("mode", mode, {"nearest", "linear", "cubic"});
  attributes.Choice("nearest_mode", nearest_mode,
                    {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  attributes.Choice("coordinate_transformation_mode", coordinate_transformation_mode,
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                     "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  attributes.Choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy,
                    {"stretch", "not_larger", "not_smaller"});
  attributes("axes", axes);
  attributes("antialias", antialias);
  attributes("exclude_outside", exclude_outside);
  attributes("cubic_coeff_a", cubic_coeff_a);
  attributes("extrapolation_value", extrapolation_value);
}

TensorType Resize::Infer(Types in) const {
  if (mode != Mode::kNearest) RequireElement(in[0], Accepts::kNumbers, "the data");
  const std::vector<int64_t> resized = ResizedAxes(*this, in[0].rank());
  if (coordinate_transformation_mode == Coordinates::kTfCropAndResize && IsGiven(in[kRoi])) {
    RequireShape(in[kRoi], {Dim(2 * std::ssize(resized))}, "the region of interest");
  }
  if (IsGiven(in[kScales]) == IsGiven(in[kSizes])) {
    // One whose length is not known yet may turn out empty.
    Require(IsGiven(in[kSizes]) && !(in[kScales].StaticShape() && in[kSizes].StaticShape()),
            "either the scales or the sizes must be given, and not both");
    return {in[0].element, UnknownDims(in[0].rank())};
  }
  const Dims sizes = IsGiven(in[kSizes]) ? SizesFromSizes(*this, in, resized) : SizesFromScales(in, resized);
  Dims dims = in[0].dims();
  for (size_t i = 0; i < resized.size(); ++i) {
    if (dims[resized[i]] == 0 && IsNegative(Dim(0) - sizes[i])) {
      Fail(ErrorKind::kShape, "the empty axis {} of {} cannot grow", resized[i], ToString(in[0].dims()));
    }
    dims[resized[i]] = sizes[i];
  }
  return {in[0].element, std::move(dims)};
}

std::vector<std::vector<int64_t>> Resize::NearestSources(Types in) const {
  return MapPositions(*this, Stretches(*this, in),
                      [&](const Stretch& stretch, int64_t /*position*/, double place) {
                        return NearestPosition(*this, stretch, place);
                      });
}

std::vector<int64_t> Resize::ChangedAxes(Types in) const {
  const std::vector<Stretch> stretches = Stretches(*this, in);
  std::vector<int64_t> changed;
  for (int64_t axis = 0; axis < std::ssize(stretches); ++axis) {
    if (stretches[axis].changes()) changed.push_back(axis);
  }
  return changed;
}

void Resize::VisitFilters(Types in, int64_t axis,
                          FunctionRef<void(std::span<const Contribution>)> visit) const {
  const Stretch stretch = Stretches(*this, in)[axis];
  std::vector<Contribution> found;
  for (int64_t i = 0; i < stretch.output; ++i) {
    found.clear();
    const std::optional<double> place = Locate(*this, stretch, i);
    if (place && mode == Mode::kNearest) found.push_back({NearestPosition(*this, stretch, *place), 1});
    if (place && mode != Mode::kNearest) FindContributions(*this, stretch, *place, found);
    visit(found);
  }
}

void Resize::Evaluate(Tensors in, Tensor& out) const {
  if (out.size() == 0) return;
  const std::vector<TensorType> types = ConstantTypes(in);
  const bool crops = coordinate_transformation_mode == Coordinates::kTfCropAndResize;
  const Tensor outside = crops ? Tensor::Scalar(extrapolation_value) : Tensor();
  if (mode == Mode::kNearest) return RemapInto(in[0], NearestSources(types), outside, out);
  const std::vector<Stretch> stretches = Stretches(*this, types);
  Tensor y = Interpolate(*this, in[0], stretches);
  if (IsFloat(y.element()) && !IsFloat(out.element())) y = RoundedToIntegers(y, out.element());
  if (!crops) return ConvertInto(y, out);
  const auto in_place = [](const Stretch& /*stretch*/, int64_t position, double /*place*/) {
    return position;
  };
  RemapInto(y, MapPositions(*this, stretches, in_place), outside, out);
}

void AddResizeOps(OpList& list) { list.Add<Resize>(); }

}  // namespace tensorsan
