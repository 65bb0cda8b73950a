#include "ops/indexing.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/arithmetic.h"
#include "ops/evaluator.h"
#include "ops/rules.h"
#include "ops/strided.h"
#include "ops/wide.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

// Where each index points in the data, counted in slices. A bad index has kNowhere.
using Places = std::vector<int64_t>;
constexpr int64_t kNowhere = -1;

int64_t CheckIndex(int64_t index, int64_t extent, int64_t element, FaultSink& faults) {
  if (index >= -extent && index < extent) return index < 0 ? index + extent : index;
  faults.OutOfBounds({.operand = 1, .element = element, .value = index, .extent = extent});
  return kNowhere;
}

Places AxisPlaces(const Tensor& indices, int64_t extent, FaultSink& faults) {
  Places places = indices.Integers();
  for (int64_t i = 0; i < indices.size(); ++i) places[i] = CheckIndex(places[i], extent, i, faults);
  return places;
}

// Each slice is one element.
Places ElementPlaces(const Shape& data, const Tensor& indices, int64_t axis, FaultSink& faults) {
  axis = NormalizeAxis(axis, std::ssize(data));
  std::vector<int64_t> strides = Strides(data);
  const int64_t stride = std::exchange(strides[axis], 0);
  Places places = AxisPlaces(indices, data[axis], faults);
  Odometer others(indices.shape(), strides);
  for (int64_t& place : places) {
    if (place != kNowhere) place = others.offset() + place * stride;
    others.Advance();
  }
  return places;
}

// Each slice spans the axes that a tuple does not index.
Places TuplePlaces(const Shape& data, const Tensor& indices, int64_t batch_dims, FaultSink& faults) {
  const Wide<int64_t> values(indices);
  const int64_t length = indices.shape().back();
  Places places(indices.size() / length);
  const int64_t tuples_per_batch = ElementCount(std::span(indices.shape()).subspan(batch_dims)) / length;
  for (int64_t tuple = 0; tuple < std::ssize(places); ++tuple) {
    int64_t place = tuple / tuples_per_batch;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t extent = data[batch_dims + i];
      const int64_t index = CheckIndex(values[tuple * length + i], extent, tuple * length + i, faults);
      place = place == kNowhere || index == kNowhere ? kNowhere : place * extent + index;
    }
    places[tuple] = place;
  }
  return places;
}

// Copies the slices at `places` from each of the data's `blocks` equal parts.
void GatherSlices(const Tensor& source, int64_t blocks, const Places& places, Tensor& out) {
  if (out.size() == 0) return;
  const Tensor data = Convert(source, out.element());
  const int64_t slice = out.size() / blocks / std::ssize(places);
  WithSameWidth(out.element(), [&](auto word) {
    constexpr int64_t kWidth = sizeof(word);
    std::byte* to = out.mutable_data();
    for (int64_t block = 0; block < blocks; ++block) {
      const std::byte* from = data.data() + block * (data.size() / blocks) * kWidth;
      for (const int64_t place : places) {
        if (place != kNowhere && slice == 1) {
          std::memcpy(to, from + place * kWidth, kWidth);
        } else if (place != kNowhere) {
          std::memcpy(to, from + place * slice * kWidth, slice * kWidth);
        }
        to += slice * kWidth;
      }
    }
  });
}

template <typename T>
T Combine(ScatterReduction reduction, T old, T update) {
  if (reduction == ScatterReduction::kMul) return Times(old, update);
  if (reduction == ScatterReduction::kMax) return Larger(old, update);
  if (reduction == ScatterReduction::kMin) return Smaller(old, update);
  return Plus(old, update);
}

// The data's own element counts as one term. Integers round down.
template <typename T>
void TurnSumsIntoMeans(std::span<T> sums, const Places& places, int64_t slice) {
  std::vector<int64_t> terms(sums.size() / slice, 1);
  for (const int64_t place : places) {
    if (place != kNowhere) ++terms[place];
  }
  for (size_t i = 0; i < sums.size(); ++i) {
    if constexpr (std::is_same_v<T, int64_t>) {
      sums[i] = FloorDivide(sums[i], terms[i / slice]);
    } else {
      sums[i] /= static_cast<T>(terms[i / slice]);
    }
  }
}

std::vector<int64_t> Conflicts(const Places& places, const Tensor& updates) {
  std::vector<int64_t> elements;
  if (updates.size() == 0 || std::ranges::adjacent_find(places, std::greater_equal()) == places.end())
    return elements;
  const int64_t slice = updates.size() / std::ssize(places);
  const int64_t width = ByteWidth(updates.element());
  std::vector<int64_t> order(places.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t update) { return places[update]; });
  for (size_t i = 1; i < order.size(); ++i) {
    const int64_t place = places[order[i]];
    for (int64_t j = 0; j < slice && place != kNowhere && place == places[order[i - 1]]; ++j) {
      const auto value = [&](int64_t update) {
        const int64_t at = update * slice + j;
        return HoldsStrings(updates) ? StringAt(updates, at) : updates.bytes().substr(at * width, width);
      };
      if (value(order[i]) != value(order[i - 1])) elements.push_back(place * slice + j);
    }
  }
  return elements;
}

void ScatterSlices(Tensors in, const Places& places, ScatterReduction reduction, Tensor& out) {
  ConvertInto(in[0], out);
  if (in[2].size() == 0) return;
  const int64_t slice = in[2].size() / std::ssize(places);
  if (reduction == ScatterReduction::kNone) {
    if (!Conflicts(places, in[2]).empty()) RaiseFaultFlags(FE_INVALID);
    const Tensor updates = Convert(in[2], out.element());
    for (int64_t i = 0; i < std::ssize(places); ++i) {
      if (places[i] != kNowhere) CopyElements(updates, i * slice, out, places[i] * slice, slice);
    }
    return;
  }
  WithWideType(out.element(), [&]<typename T>(T) {
    const Scratch<T> y(out.shape());
    const Wide<T> updates(in[2]);
    ConvertElements(in[0].element(), in[0].data(), kElementTypeOf<T>, y.data(), out.size());
    for (int64_t i = 0; i < std::ssize(places); ++i) {
      for (int64_t j = 0; j < slice && places[i] != kNowhere; ++j) {
        T& target = y[places[i] * slice + j];
        target = Combine(reduction, target, updates[i * slice + j]);
      }
    }
    if (reduction == ScatterReduction::kMean) TurnSumsIntoMeans<T>(y, places, slice);
    y.RoundInto(out);
  });
}

void CheckElementIndices(Types in, int64_t axis) {
  RequireElement(in[1], Accepts::kIntegers, "the indices");
  RequireRank(in[1], in[0].rank(), "the indices");
  axis = NormalizeAxis(axis, in[0].rank());
  for (int64_t other = 0; other < in[0].rank(); ++other) {
    if (other != axis && IsNegative(in[0].dim(other) - in[1].dim(other))) {
      Fail(ErrorKind::kShape, "the indices {} are larger than the data {} on axis {}", ToString(in[1].dims()),
           ToString(in[0].dims()), other);
    }
  }
}

// The shape of all the slices that the tuples choose. Absent if the tuples' length is unknown.
std::optional<Dims> TupleSlices(Types in, int64_t batch_dims) {
  RequireElement(in[1], Accepts::kIntegers, "the indices");
  Require(batch_dims >= 0 && batch_dims < INT32_MAX, "batch_dims is {}", batch_dims);
  RequireRankAtLeast(in[0], batch_dims + 1, "the data");
  RequireRankAtLeast(in[1], batch_dims + 1, "the indices");
  if (!in[1].dim(-1).is_constant()) return std::nullopt;
  const int64_t length = in[1].dim(-1).constant();
  bool fits = length >= 1 && length <= in[0].rank() - batch_dims;
  for (int64_t axis = 0; axis < batch_dims; ++axis)
    fits = fits && !Conflict(in[0].dim(axis), in[1].dim(axis));
  if (!fits) {
    Fail(ErrorKind::kShape, "tuples of the shape {} cannot index the data {}", ToString(in[1].dims()),
         ToString(in[0].dims()));
  }
  Dims dims(in[1].dims().begin(), in[1].dims().end() - 1);
  dims.insert(dims.end(), in[0].dims().begin() + batch_dims + length, in[0].dims().end());
  return dims;
}

Places TruePlaces(const Tensor& tensor) {
  const Tensor truth = Convert(tensor, ElementType::kBool);
  Places places;
  for (int64_t i = 0; i < truth.size(); ++i) {
    if (truth.data()[i] != std::byte{0}) places.push_back(i);
  }
  return places;
}

void DescribeReduction(AttributeVisitor& attributes, ScatterReduction& reduction) {
  attributes.Choice("reduction", reduction, {"none", "add", "mul", "max", "min", "mean"});
}

}  // namespace

TensorType Gather::Infer(Types in) const {
  RequireElement(in[1], Accepts::kIntegers, "the indices");
  Dims dims = in[0].dims();
  const auto after = dims.erase(dims.begin() + NormalizeAxis(axis, in[0].rank()));
  dims.insert(after, in[1].dims().begin(), in[1].dims().end());
  TensorType result{in[0].element, std::move(dims)};
  if (!in[0].contents || !in[1].contents) return result;
  const int64_t extent = std::ssize(*in[0].contents);
  Dims contents;
  for (const Dim& index : *in[1].contents) {
    if (!index.is_constant() || index.constant() < -extent || index.constant() >= extent) return result;
    contents.push_back((*in[0].contents)[(index.constant() + extent) % extent]);
  }
  return WithContents(std::move(result), std::move(contents));
}

void Gather::Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
  const AxisSplit split = SplitAround(in[0].shape(), axis);
  GatherSlices(in[0], split.outer, AxisPlaces(in[1], split.extent, faults), out);
}

TensorType GatherElements::Infer(Types in) const {
  CheckElementIndices(in, axis);
  return {in[0].element, in[1].shape};
}

void GatherElements::Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
  GatherSlices(in[0], 1, ElementPlaces(in[0].shape(), in[1], axis, faults), out);
}

TensorType GatherND::Infer(Types in) const { return {in[0].element, TupleSlices(in, batch_dims)}; }

void GatherND::Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
  GatherSlices(in[0], 1, TuplePlaces(in[0].shape(), in[1], batch_dims, faults), out);
}

void ScatterElements::Describe(AttributeVisitor& attributes) {
  attributes("axis", axis);
  DescribeReduction(attributes, reduction);
}

TensorType ScatterElements::Infer(Types in) const {
  CheckElementIndices(in, axis);
  RequireSameElement(in[0], in[2]);
  RequireShape(in[2], in[1].dims(), "the updates");
  return {in[0].element, in[0].shape};
}

void ScatterElements::Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
  ScatterSlices(in, ElementPlaces(in[0].shape(), in[1], axis, faults), reduction, out);
}

void ScatterND::Describe(AttributeVisitor& attributes) { DescribeReduction(attributes, reduction); }

TensorType ScatterND::Infer(Types in) const {
  RequireSameElement(in[0], in[2]);
  if (const std::optional<Dims> slices = TupleSlices(in, 0)) RequireShape(in[2], *slices, "the updates");
  return {in[0].element, in[0].shape};
}

void ScatterND::Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
  ScatterSlices(in, TuplePlaces(in[0].shape(), in[1], 0, faults), reduction, out);
}

std::vector<int64_t> RacingElements(const Op& op, Tensors in) {
  if (const auto* scatter = op.As<ScatterElements>();
      scatter && scatter->reduction == ScatterReduction::kNone) {
    return Conflicts(ElementPlaces(in[0].shape(), in[1], scatter->axis, IgnoringSink()), in[2]);
  }
  if (const auto* scatter = op.As<ScatterND>(); scatter && scatter->reduction == ScatterReduction::kNone) {
    return Conflicts(TuplePlaces(in[0].shape(), in[1], 0, IgnoringSink()), in[2]);
  }
  return {};
}

TensorType OneHot::Infer(Types in) const {
  RequireElement(in[0], Accepts::kNumbers, "the indices");
  RequireOneElement(in[1], "the depth");
  RequireShape(in[2], {Dim(2)}, "the values");
  Dim depth = in[1].contents ? in[1].contents->front() : Dim::Unknown();
  if (in[1].constant) depth = in[1].constant.IntegerAt(0);
  Dims dims = in[0].dims();
  dims.insert(dims.begin() + NormalizeAxis(axis, in[0].rank() + 1), AsSize(depth, "the depth"));
  return {in[2].element, std::move(dims)};
}

void OneHot::Evaluate(Tensors in, Tensor& out) const {
  if (out.size() == 0) return;
  const Tensor values = Convert(in[2], out.element());
  StridedReader(values, {out.size()}, {0}).ReadInto(out);
  const Wide<int64_t> indices(in[0]);
  const auto [outer, depth, inner] = SplitAround(out.shape(), axis);
  for (int64_t i = 0; i < outer * inner; ++i) {
    if (indices[i] < -depth || indices[i] >= depth) continue;
    CopyElements(values, 1, out, (i / inner * depth + (indices[i] + depth) % depth) * inner + i % inner, 1);
  }
}

TensorType NonZero::Infer(Types in) const {
  const Dim count = in[0].constant ? std::ssize(TruePlaces(in[0].constant)) : Dim::Unknown();
  return {ElementType::kI64, Dims{Dim(in[0].rank()), count}};
}

void NonZero::Evaluate(Tensors in, Tensor& out) const {
  Places places = TruePlaces(in[0]);
  const std::span<int64_t> coordinates = out.mutable_values<int64_t>();
  for (int64_t axis = in[0].rank() - 1; axis >= 0; --axis) {
    for (size_t i = 0; i < places.size(); ++i) {
      coordinates[axis * places.size() + i] = places[i] % in[0].shape()[axis];
      places[i] /= in[0].shape()[axis];
    }
  }
}

TensorType Compress::Infer(Types in) const {
  RequireElement(in[1], Accepts::kBools, "the condition");
  RequireRank(in[1], 1, "the condition");
  Dims dims = axis ? in[0].dims() : Dims{Product(in[0].dims())};
  Dim& extent = dims[NormalizeAxis(axis.value_or(0), std::ssize(dims))];
  const Places places = in[1].constant ? TruePlaces(in[1].constant) : Places();
  if (!places.empty() && IsNegative(extent - places.back() - 1)) {
    Fail(ErrorKind::kShape, "the condition chooses position {} of an axis of size {}", places.back(),
         extent.ToString());
  }
  extent = in[1].constant ? std::ssize(places) : Dim::Unknown();
  return {in[0].element, std::move(dims)};
}

void Compress::Evaluate(Tensors in, Tensor& out) const {
  GatherSlices(in[0], axis ? SplitAround(in[0].shape(), *axis).outer : 1, TruePlaces(in[1]), out);
}

void AddIndexingOps(OpList& list) {
  list.Add<Gather, GatherElements, GatherND, ScatterElements, ScatterND, OneHot, NonZero, Compress>();
}

}  // namespace tensorsan
