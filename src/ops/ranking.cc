#include "ops/ranking.h"

#include <algorithm>
#include <numeric>

#include "ops/reduction.h"
#include "ops/strided.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

template <typename T>
bool Outranks(T a, T b, bool largest) {
  if (IsNanValue(a) || IsNanValue(b)) return !IsNanValue(b);
  return largest ? b < a : a < b;
}

// The position of each lane's first in rank.
void FindBest(const Tensor& data, int64_t axis, bool largest, bool last_of_ties,
              std::span<int64_t> positions) {
  const AxisSplit split = SplitAround(data.shape(), axis);
  WithWideType(data.element(), [&]<typename T>(T) {
    const Wide<T> all(data);
    for (int64_t lane = 0; lane < std::ssize(positions); ++lane) {
      const Lane<const T> x(all, split, lane);
      int64_t best = 0;
      for (int64_t i = 1; i < split.extent; ++i) {
        if (last_of_ties ? !Outranks(x[best], x[i], largest) : Outranks(x[i], x[best], largest)) best = i;
      }
      positions[lane] = best;
    }
  });
}

// Marks `length` positions along the axis in each lane that holds a mark.
Tensor SpreadAlong(const Tensor& mask, int64_t axis, int64_t length) {
  axis = NormalizeAxis(axis, mask.rank());
  Shape shape = mask.shape();
  shape[axis] = std::min<int64_t>(length, 1);
  Tensor any = Tensor::Zeros(ElementType::kBool, shape);
  ReduceInto(ReduceKind::kMax, mask, {axis}, any);
  shape[axis] = length;
  return Broadcasted(any, shape, ElementType::kBool);
}

}  // namespace

void ArgAttributes::Describe(AttributeVisitor& attributes) {
  attributes("axis", axis);
  attributes("keepdims", keepdims);
  attributes("select_last_index", select_last_index);
}

TensorType ArgAttributes::Infer(Types in) const {
  RequireElement(in[0], Accepts::kNumbers, "the data");
  Dims dims = in[0].dims();
  const auto searched = dims.begin() + NormalizeAxis(axis, in[0].rank());
  if (*searched == 0) Fail(ErrorKind::kShape, "axis {} of {} has no element to choose", axis, ToString(dims));
  *searched = 1;
  if (!keepdims) dims.erase(searched);
  return {ElementType::kI64, std::move(dims)};
}

Tensor ArgAttributes::Spread(Tensors in, const Tensor& mask) const {
  return SpreadAlong(mask, axis, 1).Reshaped(*Infer(ConstantTypes(in)).StaticShape());
}

void ArgMax::Evaluate(Tensors in, Tensor& out) const {
  FindBest(in[0], axis, true, select_last_index, out.mutable_values<int64_t>());
}

void ArgMin::Evaluate(Tensors in, Tensor& out) const {
  FindBest(in[0], axis, false, select_last_index, out.mutable_values<int64_t>());
}

void TopK::Describe(AttributeVisitor& attributes) {
  attributes("axis", axis);
  attributes("largest", largest);
  attributes("sorted", sorted);
}

void TopK::Infer(Types in, std::span<TensorType> out) const {
  RequireElement(in[0], Accepts::kNumbers, "the data");
  const Dim k = AsSize(IntegerScalar(in[1], "k"), "k");
  if (IsNegative(in[0].dim(axis) - k)) {
    Fail(ErrorKind::kShape, "k is {}, more than axis {} of {} holds", k.ToString(), axis,
         ToString(in[0].dims()));
  }
  Dims dims = in[0].dims();
  dims[NormalizeAxis(axis, in[0].rank())] = k;
  SetResults(out, {{in[0].element, dims}, {ElementType::kI64, dims}});
}

void TopK::Evaluate(Tensors in, std::span<Tensor> out) const {
  if (out[0].size() == 0) return;
  const AxisSplit from = SplitAround(in[0].shape(), axis);
  const AxisSplit to = SplitAround(out[0].shape(), axis);
  const Scratch<int64_t> indices(out[0].shape());
  std::vector<int64_t> order(from.extent);
  WithWideType(in[0].element(), [&]<typename T>(T) {
    const Wide<T> all(in[0]);
    const Scratch<T> values(out[0].shape());
    for (int64_t lane = 0; lane < from.outer * from.inner; ++lane) {
      const Lane<const T> x(all, from, lane);
      std::iota(order.begin(), order.end(), 0);
      std::partial_sort(order.begin(), order.begin() + to.extent, order.end(), [&](int64_t a, int64_t b) {
        return a < b ? !Outranks(x[b], x[a], largest) : Outranks(x[a], x[b], largest);
      });
      const Lane<T> lane_values(values, to, lane);
      const Lane<int64_t> lane_indices(indices, to, lane);
      for (int64_t i = 0; i < to.extent; ++i) {
        lane_values[i] = x[order[i]];
        lane_indices[i] = order[i];
      }
    }
    values.RoundInto(out[0]);
  });
  if (out.size() > 1) indices.RoundInto(out[1]);
}

Tensor TopK::Spread(Tensors in, const Tensor& mask) const {
  return SpreadAlong(mask, axis, in[1].IntegerAt(0));
}

TensorType Hardmax::Infer(Types in) const {
  RequireElement(in[0], Accepts::kFloats, "the data");
  NormalizeAxis(axis, in[0].rank());
  return {in[0].element, in[0].shape};
}

void Hardmax::Evaluate(Tensors in, Tensor& out) const {
  if (out.size() == 0) return;
  const AxisSplit split = SplitAround(out.shape(), axis);
  const Scratch<int64_t> best({split.outer, split.inner});
  const Scratch<double> y(out.shape());
  FindBest(in[0], axis, true, false, best);
  for (int64_t lane = 0; lane < std::ssize(best); ++lane) Lane<double>(y, split, lane)[best[lane]] = 1;
  y.RoundInto(out);
}

Tensor Hardmax::Spread(Tensors /*in*/, const Tensor& mask) const {
  return SpreadAlong(mask, axis, SplitAround(mask.shape(), axis).extent);
}

void AddRankingOps(OpList& list) { list.Add<ArgMax, ArgMin, TopK, Hardmax>(); }

}  // namespace tensorsan
