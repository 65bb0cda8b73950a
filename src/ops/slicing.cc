#include "ops/slicing.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "ops/rules.h"
#include "ops/strided.h"

namespace tensorsan {
namespace {

// Keeps sums of a few amounts clear of overflow.
constexpr int64_t kMaxPadding = int64_t{1} << 60;

struct Cut {
  Dim start;
  Dim step;
  Dim count;
};

// The axes that a list of `length` entries speaks of: those in `operand`, or else the first ones.
std::optional<std::vector<int64_t>> ListedAxes(const TensorType& operand, int64_t length, int64_t rank) {
  const auto axes = operand ? ConstantList(operand, "the axes") : AllAxes(length);
  if (!axes) return std::nullopt;
  return NormalizeAxes(*axes, rank);
}

std::optional<Dim> ClampBound(const Dim& bound, const Dim& extent, int64_t lowest, const Dim& highest) {
  if (bound == INT64_MAX) return highest;
  if (bound == INT64_MIN || bound == -INT64_MAX) return Min(lowest, highest);
  if (bound.IsNonNegative()) return Min(bound, highest);
  if (IsNegative(bound)) return Min(Max(bound + extent, lowest), highest);
  return std::nullopt;
}

Cut CutAxis(const Dim& extent, const Dim& start, const Dim& end, const Dim& step) {
  Require(step != 0, "a step is zero");
  if (!step.is_constant()) return {Dim::Unknown(), step, Dim::Unknown()};
  const bool forward = step.constant() > 0;
  if (step == 1 && start == 0 && (end == INT64_MAX || end == extent)) return {0, 1, extent};
  const auto first = ClampBound(start, extent, 0, forward ? extent : extent - 1);
  const auto last = ClampBound(end, extent, forward ? 0 : -1, forward ? extent : extent - 1);
  if (!first || !last) return {Dim::Unknown(), step, Dim::Unknown()};
  const Dim distance = forward ? *last - *first : *first - *last;
  const int64_t stride = std::abs(std::max(step.constant(), -INT64_MAX));
  return {*first, step, Max(FloorDiv(distance - 1, stride) + 1, 0)};
}

// One for each axis of the data. Absent if it is not known which axes are cut.
std::optional<std::vector<Cut>> Cuts(Types in) {
  const auto starts = IntegerList(in[1], "the starts");
  const auto ends = IntegerList(in[2], "the ends");
  if (!starts || !ends) return std::nullopt;
  const auto axes = ListedAxes(in[3], std::ssize(*starts), in[0].rank());
  const auto steps = in[4] ? IntegerList(in[4], "the steps") : Dims(starts->size(), 1);
  if (!axes || !steps) return std::nullopt;
  if (ends->size() != starts->size() || axes->size() != starts->size() || steps->size() != starts->size()) {
    Fail(ErrorKind::kShape, "starts, ends, axes and steps must be equally long, not {}, {}, {} and {} long",
         starts->size(), ends->size(), axes->size(), steps->size());
  }
  std::vector<Cut> cuts;
  for (const Dim& extent : in[0].dims()) cuts.push_back({0, 1, extent});
  for (size_t i = 0; i < axes->size(); ++i) {
    cuts[(*axes)[i]] = CutAxis(in[0].dim((*axes)[i]), (*starts)[i], (*ends)[i], (*steps)[i]);
  }
  return cuts;
}

// Before and after each axis of the data. Absent if it is not known which axes are padded.
std::optional<std::vector<std::pair<Dim, Dim>>> Amounts(Types in) {
  const auto pads = IntegerList(in[1], "the pads");
  const auto axes = ListedAxes(in[3], in[0].rank(), in[0].rank());
  if (!pads || !axes) return std::nullopt;
  if (pads->size() != 2 * axes->size()) {
    Fail(ErrorKind::kShape, "padding {} axes of {} takes {} amounts, not {}", axes->size(),
         ToString(in[0].dims()), 2 * axes->size(), pads->size());
  }
  for (const Dim& pad : *pads) {
    if (pad.is_constant() && (pad.constant() > kMaxPadding || pad.constant() < -kMaxPadding)) {
      Fail(ErrorKind::kLimit, "the padding {} is too large", pad.constant());
    }
  }
  std::vector<std::pair<Dim, Dim>> amounts(in[0].rank());
  for (size_t i = 0; i < axes->size(); ++i) amounts[(*axes)[i]] = {(*pads)[i], (*pads)[i + axes->size()]};
  return amounts;
}

}  // namespace

TensorType Slice::Infer(Types in) const {
  const auto cuts = Cuts(in);
  if (!cuts) return {in[0].element, UnknownDims(in[0].rank())};
  TensorType result{in[0].element, Dims()};
  for (const Cut& cut : *cuts) result.shape->push_back(cut.count);
  if (!in[0].contents || cuts->size() != 1) return result;
  const auto& [start, step, count] = cuts->front();
  if (!start.is_constant() || !count.is_constant()) return result;
  Dims contents;
  for (int64_t i = 0; i < count.constant(); ++i) {
    contents.push_back((*in[0].contents)[start.constant() + i * step.constant()]);
  }
  return WithContents(std::move(result), std::move(contents));
}

std::vector<SliceAxis> Slice::Resolve(Types in) {
  const std::vector<Cut> cuts = Cuts(in).value();
  std::vector<SliceAxis> axes;
  for (const Cut& cut : cuts) {
    const int64_t count = cut.count.constant();
    axes.push_back({count == 0 ? 0 : cut.start.constant(), count <= 1 ? 1 : cut.step.constant(), count});
  }
  return axes;
}

void Slice::Evaluate(Tensors in, Tensor& out) const {
  const std::vector<SliceAxis> axes = Resolve(ConstantTypes(in));
  std::vector<int64_t> strides = Strides(in[0].shape());
  int64_t offset = 0;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    offset += axes[axis].start * strides[axis];
    strides[axis] *= axes[axis].step;
  }
  StridedReader(in[0], out.shape(), strides, offset).ReadInto(out);
}

TensorType Pad::Infer(Types in) const {
  RequireSameElement(in[0], in[2]);
  RequireOneElement(in[2], "the constant");
  const auto amounts = Amounts(in);
  if (!amounts) return {in[0].element, UnknownDims(in[0].rank())};
  Dims dims = in[0].dims();
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const auto& [before, after] = (*amounts)[axis];
    const Dim kept = dims[axis] + Min(before, 0) + Min(after, 0);
    dims[axis] = AsSize(dims[axis] + before + after, "cropping");
    if (mode != Mode::kConstant && IsNegative(kept - 1) && IsNegative(Dim(0) - dims[axis])) {
      Fail(ErrorKind::kShape, "axis {} of {} keeps no element to pad with", axis, ToString(in[0].dims()));
    }
  }
  return {in[0].element, std::move(dims)};
}

std::vector<PadAxis> Pad::Resolve(Types in) {
  const auto amounts = Amounts(in).value();
  std::vector<PadAxis> axes;
  for (const auto& [before, after] : amounts) axes.push_back({before.constant(), after.constant()});
  return axes;
}

std::vector<int64_t> Pad::Sources(int64_t extent, const PadAxis& amounts) const {
  const int64_t cropped = std::max<int64_t>(-amounts.before, 0);
  const int64_t kept = extent - cropped + std::min<int64_t>(amounts.after, 0);
  const auto modulo = [](int64_t a, int64_t b) { return a - FloorDivide(a, b) * b; };
  const auto source = [&](int64_t position) -> int64_t {
    if (position >= 0 && position < kept) return cropped + position;
    if (mode == Mode::kConstant) return -1;
    if (mode == Mode::kEdge || kept == 1) return cropped + std::clamp<int64_t>(position, 0, kept - 1);
    if (mode == Mode::kWrap) return cropped + modulo(position, kept);
    const int64_t phase = modulo(position, 2 * (kept - 1));
    return cropped + std::min(phase, 2 * (kept - 1) - phase);
  };
  std::vector<int64_t> sources(extent + amounts.before + amounts.after);
  for (int64_t i = 0; i < std::ssize(sources); ++i)
    sources[i] = source(i - std::max<int64_t>(amounts.before, 0));
  return sources;
}

void Pad::Evaluate(Tensors in, Tensor& out) const {
  if (out.size() == 0) return;
  const std::vector<PadAxis> axes = Resolve(ConstantTypes(in));
  std::vector<std::vector<int64_t>> sources;
  for (size_t axis = 0; axis < axes.size(); ++axis)
    sources.push_back(Sources(in[0].shape()[axis], axes[axis]));
  RemapInto(in[0], sources, in[2], out);
}

void AddSlicingOps(OpList& list) { list.Add<Slice, Pad>(); }

}  // namespace tensorsan
