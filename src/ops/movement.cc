#include "ops/movement.h"

#include <algorithm>

#include "ops/rules.h"
#include "ops/strided.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

Dims EqualParts(const Dim& extent, int64_t count, bool last_may_be_smaller) {
  if (!last_may_be_smaller) {
    if (extent.is_constant() && extent.constant() % count != 0) {
      Fail(ErrorKind::kShape, "an axis of size {} does not split into {} equal parts", extent.constant(),
           count);
    }
    return Dims(count, FloorDiv(extent, count));
  }
  Dims parts(count, CeilDiv(extent, count));
  parts.back() = AsSize(extent - parts[0] * (count - 1), "the last part");
  return parts;
}

Dim DivideEvenly(const TensorType& image, int64_t axis, const Dim& divisor) {
  const Dim quotient = FloorDiv(image.dim(axis), divisor);
  if (Conflict(quotient * divisor, image.dim(axis))) {
    Fail(ErrorKind::kShape, "axis {} of {} is not a multiple of {}", axis, ToString(image.dims()),
         divisor.ToString());
  }
  return quotient;
}

}  // namespace

std::vector<int64_t> Transpose::Resolve(int64_t rank) const {
  std::vector<int64_t> axes = AllAxes(rank);
  std::ranges::reverse(axes);
  return perm.empty() ? axes : NormalizeAxes(perm, rank);
}

TensorType Transpose::Infer(Types in) const {
  if (!perm.empty()) RequireRank(in[0], std::ssize(perm), "the data");
  return {in[0].element, Permute(in[0].dims(), Resolve(in[0].rank()))};
}

void Transpose::Evaluate(Tensors in, Tensor& out) const { TransposeInto(in[0], Resolve(in[0].rank()), out); }

TensorType Concat::Infer(Types in) const {
  const int64_t joined = NormalizeAxis(axis, in[0].rank());
  Dims dims = in[0].dims();
  dims[joined] = 0;
  for (const TensorType& part : in) {
    RequireSameElement(in[0], part);
    bool fits = part.rank() == in[0].rank();
    for (int64_t i = 0; fits && i < part.rank(); ++i) {
      fits = i == joined || !Conflict(dims[i], part.dim(i));
      dims[i] = i == joined ? dims[i] + part.dim(i) : BetterKnown(dims[i], part.dim(i));
    }
    if (!fits) {
      Fail(ErrorKind::kShape, "cannot join {} and {} along axis {}", ToString(in[0].dims()),
           ToString(part.dims()), joined);
    }
  }
  TensorType result{in[0].element, std::move(dims)};
  if (!ContentsLength(result)) return result;
  Dims contents;
  for (const TensorType& part : in) {
    for (int64_t i = 0; i < ContentsLength(part).value_or(0); ++i) {
      contents.push_back(part.contents ? (*part.contents)[i] : Dim::UnknownInteger());
    }
  }
  return WithContents(std::move(result), std::move(contents));
}

void Concat::Evaluate(Tensors in, Tensor& out) const {
  if (out.size() == 0) return;
  const int64_t rows = SplitAround(out.shape(), axis).outer;
  int64_t column = 0;
  for (const Tensor& operand : in) {
    const Tensor part = Convert(operand, out.element());
    const int64_t width = part.size() / rows;
    for (int64_t row = 0; row < rows; ++row) {
      CopyElements(part, row * width, out, row * (out.size() / rows) + column, width);
    }
    column += width;
  }
}

void Split::Describe(AttributeVisitor& attributes) {
  attributes("axis", axis);
  attributes("num_outputs", num_outputs);
}

void Split::Infer(Types in, std::span<TensorType> out) const {
  const int64_t count = std::ssize(out);
  Require(num_outputs.value_or(count) == count, "num_outputs is {}, but the node has {} results",
          num_outputs.value_or(0), count);
  const int64_t cut = NormalizeAxis(axis, in[0].rank());
  const Dim& extent = in[0].dim(cut);
  const auto listed =
      in[1] ? IntegerList(in[1], "the sizes") : EqualParts(extent, count, num_outputs.has_value());
  const Dims sizes = listed ? *listed : UnknownDims(count);
  Dim total = 0;
  for (const Dim& size : sizes) total = total + AsSize(size, "splitting");
  const bool overflowed = !total.is_constant() && std::ranges::all_of(sizes, &Dim::is_constant);
  if (std::ssize(sizes) != count || overflowed || Conflict(total, extent)) {
    Fail(ErrorKind::kShape, "axis {} of {} does not split into {} of sizes {}", cut, ToString(in[0].dims()),
         Counted(count, "result"), ToString(sizes));
  }
  const bool has_contents = in[0].contents && std::ranges::all_of(sizes, &Dim::is_constant);
  int64_t first = 0;
  for (int64_t i = 0; i < count; ++i) {
    out[i] = {in[0].element, in[0].shape};
    (*out[i].shape)[cut] = sizes[i];
    if (!has_contents) continue;
    const auto begin = in[0].contents->begin() + std::exchange(first, first + sizes[i].constant());
    out[i].contents = Dims(begin, begin + sizes[i].constant());
  }
}

void Split::Evaluate(Tensors in, std::span<Tensor> out) const {
  const std::vector<int64_t> strides = Strides(in[0].shape());
  const int64_t cut = NormalizeAxis(axis, in[0].rank());
  int64_t first = 0;
  for (Tensor& part : out) {
    StridedReader(in[0], part.shape(), strides, first * strides[cut]).ReadInto(part);
    first += part.shape()[cut];
  }
}

TensorType Expand::Infer(Types in) const {
  std::optional<Dims> target = IntegerList(in[1], "the shape");
  if (!target) return {in[0].element};
  for (Dim& size : *target) size = AsSize(size, "the shape");
  TensorType result{in[0].element, BroadcastShapes(in[0].dims(), *target)};
  const std::optional<int64_t> length = ContentsLength(result);
  if (!length || !in[0].contents) return result;
  const Dims& contents = *in[0].contents;
  return WithContents(std::move(result), contents.size() == 1 ? Dims(*length, contents[0]) : contents);
}

void Expand::Evaluate(Tensors in, Tensor& out) const {
  StridedReader::Broadcasting(in[0], out.shape()).ReadInto(out);
}

TensorType Tile::Infer(Types in) const {
  RequireShape(in[1], {Dim(in[0].rank())}, "the repeats");
  Dims dims = IntegerList(in[1], "the repeats").value_or(UnknownDims(in[0].rank()));
  for (size_t axis = 0; axis < dims.size(); ++axis)
    dims[axis] = AsSize(dims[axis], "the repeats") * in[0].dims()[axis];
  return {in[0].element, std::move(dims)};
}

void Tile::Evaluate(Tensors in, Tensor& out) const {
  if (out.size() == 0) return;
  const std::vector<int64_t> source_strides = Strides(in[0].shape());
  Shape shape;
  std::vector<int64_t> strides;
  for (int64_t axis = 0; axis < out.rank(); ++axis) {
    shape.insert(shape.end(), {in[1].IntegerAt(axis), in[0].shape()[axis]});
    strides.insert(strides.end(), {0, source_strides[axis]});
  }
  StridedReader(in[0], shape, strides).ReadInto(out);
}

void BlockAttributes::Describe(AttributeVisitor& attributes) {
  attributes.Required("blocksize", blocksize);
  attributes.Choice("mode", mode, {"DCR", "CRD"});
  Require(blocksize >= 1 && blocksize <= INT32_MAX, "the block size {} is out of range", blocksize);
}

TensorType DepthToSpace::Infer(Types in) const {
  RequireRank(in[0], 4, "the data");
  const Dims& x = in[0].dims();
  return {in[0].element,
          Dims{x[0], DivideEvenly(in[0], 1, blocksize * blocksize), x[2] * blocksize, x[3] * blocksize}};
}

void DepthToSpace::Evaluate(Tensors in, Tensor& out) const {
  if (out.size() == 0) return;
  const Shape& x = in[0].shape();
  const int64_t depth = out.shape()[1];
  if (mode == Mode::kDepthColumnRow) {
    TransposeInto(in[0].Reshaped({x[0], blocksize, blocksize, depth, x[2], x[3]}), {0, 3, 4, 1, 5, 2}, out);
  } else {
    TransposeInto(in[0].Reshaped({x[0], depth, blocksize, blocksize, x[2], x[3]}), {0, 1, 4, 2, 5, 3}, out);
  }
}

TensorType SpaceToDepth::Infer(Types in) const {
  RequireRank(in[0], 4, "the data");
  return {in[0].element, Dims{in[0].dim(0), in[0].dim(1) * (blocksize * blocksize),
                              DivideEvenly(in[0], 2, blocksize), DivideEvenly(in[0], 3, blocksize)}};
}

void SpaceToDepth::Evaluate(Tensors in, Tensor& out) const {
  if (out.size() == 0) return;
  const Shape& y = out.shape();
  const Tensor blocks = in[0].Reshaped({y[0], in[0].shape()[1], y[2], blocksize, y[3], blocksize});
  TransposeInto(blocks, mode == Mode::kDepthColumnRow ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4},
                out);
}

TensorType Trilu::Infer(Types in) const {
  RequireRankAtLeast(in[0], 2, "the data");
  if (in[1]) IntegerScalar(in[1], "the diagonal");
  return {in[0].element, in[0].shape};
}

void Trilu::Evaluate(Tensors in, Tensor& out) const {
  if (out.size() == 0) return;
  const Tensor data = Convert(in[0], out.element());
  const auto [matrices, rows, columns] = SplitAround(out.shape(), -2);
  const int64_t diagonal = std::clamp(in[1] ? in[1].IntegerAt(0) : 0, -rows, columns);
  for (int64_t row = 0; row < matrices * rows; ++row) {
    const int64_t edge = std::clamp<int64_t>(row % rows + diagonal + (upper ? 0 : 1), 0, columns);
    const int64_t first = row * columns + (upper ? edge : 0);
    CopyElements(data, first, out, first, upper ? columns - edge : edge);
  }
}

void ReverseSequence::Describe(AttributeVisitor& attributes) {
  attributes("batch_axis", batch_axis);
  attributes("time_axis", time_axis);
  Require((batch_axis == 0 && time_axis == 1) || (batch_axis == 1 && time_axis == 0),
          "batch_axis and time_axis must be 0 and 1, in either order");
}

TensorType ReverseSequence::Infer(Types in) const {
  RequireRankAtLeast(in[0], 2, "the data");
  RequireElement(in[1], Accepts::kIntegers, "the lengths");
  RequireShape(in[1], {in[0].dim(batch_axis)}, "the lengths");
  return {in[0].element, in[0].shape};
}

void ReverseSequence::Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
  if (out.size() == 0) return;
  const Tensor data = Convert(in[0], out.element());
  const Wide<int64_t> lengths(in[1]);
  const std::vector<int64_t> strides = Strides(out.shape());
  const int64_t steps = out.shape()[time_axis];
  for (int64_t item = 0; item < std::ssize(lengths); ++item) {
    if (lengths[item] < 0 || lengths[item] > steps) {
      faults.OutOfBounds({.operand = 1, .element = item, .value = lengths[item], .extent = steps});
      continue;
    }
    const auto at = [&](int64_t step) { return item * strides[batch_axis] + step * strides[time_axis]; };
    for (int64_t step = 0; step < steps; ++step) {
      CopyElements(data, at(step < lengths[item] ? lengths[item] - 1 - step : step), out, at(step),
                   strides[1]);
    }
  }
}

void AddMovementOps(OpList& list) {
  list.Add<Transpose, Concat, Split, Expand, Tile, DepthToSpace, SpaceToDepth, Trilu, ReverseSequence>();
}

}  // namespace tensorsan
