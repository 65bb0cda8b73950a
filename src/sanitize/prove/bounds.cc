#include "sanitize/prove/bounds.h"

#include <array>
#include <cmath>

#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

constexpr int64_t kMostLanes = 1 << 16;

void Weaken(NormStep& step, const RoundingError& error, double least) {
  if (step.stage == NormStep::Stage::kInverse) {
    step.factor /= 1 + error.relative + (least > 0 ? error.absolute / least : 1);
  } else {
    step.factor *= 1 - error.relative;
    step.deficit += error.absolute;
  }
}

}  // namespace

Bounds Bounds::OfTensor(const Tensor& tensor) {
  Bounds bounds{.element = tensor.element(), .lanes = {Interval::Point(0)}, .exact = tensor};
  bounds.may_be_empty = tensor.size() == 0;
  if (bounds.may_be_empty || HoldsStrings(tensor)) return bounds;

  // The lanes run along the last axis that is longer than 1.
  int64_t count = 1;
  for (int64_t axis = tensor.rank(); axis-- > 0 && count == 1;) {
    count = tensor.shape()[axis];
    bounds.axis = axis - tensor.rank();
  }
  if (count > kMostLanes) count = 1;
  bounds.lanes.assign(count, {kUnlimited, -kUnlimited});
  std::array<double, 1024> block;
  for (int64_t first = 0, position = 0; first < tensor.size(); first += std::ssize(block)) {
    const int64_t length = std::min<int64_t>(std::ssize(block), tensor.size() - first);
    ConvertElements(tensor.element(), tensor.data() + first * ByteWidth(tensor.element()), ElementType::kF64,
                    block.data(), length);
    for (int64_t i = 0; i < length; ++i) {
      Interval& lane = bounds.lanes[position];
      lane = {std::min(lane.low, block[i]), std::max(lane.high, block[i]), lane.nan || std::isnan(block[i])};
      if (++position == count) position = 0;
    }
  }
  for (Interval& lane : bounds.lanes)
    lane = Stored(lane.low > lane.high ? Interval{0, 0, true} : lane, bounds.element);
  return bounds;
}

Interval Bounds::hull() const {
  Interval all = lanes[0];
  for (const Interval& lane : lanes) all = Hull(all, lane);
  return all;
}

std::vector<Interval> Bounds::Along(int64_t from_end, int64_t count) const {
  return axis == from_end && std::ssize(lanes) == count ? lanes : std::vector(count, hull());
}

Bounds Bounds::Map(FunctionRef<Interval(const Interval&)> rule) const {
  Bounds result{.lanes = lanes, .axis = axis};
  for (Interval& lane : result.lanes) lane = rule(lane);
  return result;
}

Bounds Combine(const Bounds& a, const Bounds& b,
               FunctionRef<Interval(const Interval&, const Interval&)> rule) {
  const Bounds& finer = a.lanes.size() >= b.lanes.size() ? a : b;
  Bounds result{.lanes = a.Along(finer.axis, std::ssize(finer.lanes)), .axis = finer.axis};
  const std::vector<Interval> others = b.Along(finer.axis, std::ssize(finer.lanes));
  for (size_t i = 0; i < others.size(); ++i) result.lanes[i] = rule(result.lanes[i], others[i]);
  return result;
}

Bounds Either(const Bounds& a, const Bounds& b) {
  Bounds result = Bounds::Of(Hull(a.hull(), b.hull()));
  result.element = a.element == b.element ? a.element : ElementType::kUnknown;
  result.may_be_empty = a.may_be_empty || b.may_be_empty;
  result.conditional = a.conditional || b.conditional;
  return result;
}

void Store(Bounds& bounds, ElementType type) {
  bounds.element = type;
  const RoundingError error = RoundingErrorOf(type);
  if (!IsFloat(type)) {
    bounds.ball.reset();
    bounds.norm_step.reset();
    bounds.row_sum = kUnlimited;
  }
  if (bounds.ball) {
    Ball& ball = *bounds.ball;
    for (size_t i = 0; i < ball.scale.size(); ++i) {
      const double reach = std::fabs(ball.scale[i]) + ball.offset[i].magnitude();
      ball.offset[i] = Widened(ball.offset[i], 0, reach * error.relative + error.absolute);
    }
  }
  if (bounds.norm_step) Weaken(*bounds.norm_step, error, bounds.hull().low);
  bounds.row_sum = bounds.row_sum * (1 + error.relative) + kMostOpenTerms * error.absolute;
  for (Interval& lane : bounds.lanes) lane = Stored(lane, type);
}

std::optional<int64_t> KnownSize(const TensorType& type, int64_t axis) {
  if (!type.shape || axis < -type.rank() || axis >= type.rank() || !type.dim(axis).is_constant())
    return std::nullopt;
  return type.dim(axis).constant();
}

double MostTerms(const TensorType& type, int64_t axis) {
  return static_cast<double>(KnownSize(type, axis).value_or(kMostOpenTerms));
}

}  // namespace tensorsan
