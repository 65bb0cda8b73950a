#include "compile/views.h"

#include <algorithm>

#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/reduction.h"

namespace tensorsan {
namespace {

// An index outside the table is left to the kernel, which reports it.
std::optional<int64_t> SoleIndex(const Gather& op, const Part& part) {
  const Tensor index = part.Known(1);
  if (index.size() != 1) return std::nullopt;
  const int64_t extent = SplitAround(part.ShapeOf(0), op.axis).extent;
  const int64_t value = index.IntegerAt(0);
  if (value < -extent || value >= extent) return std::nullopt;
  return value < 0 ? value + extent : value;
}

std::optional<Layout> Narrowed(const Layout& source, const Shape& shape, int64_t axis, int64_t start,
                               int64_t count) {
  std::vector<SliceAxis> slices;
  for (const int64_t size : shape) slices.push_back({.count = size});
  slices[NormalizeAxis(axis, std::ssize(shape))] = {.start = start, .count = count};
  return source.Sliced(shape, slices);
}

std::optional<Layout> SoleLayout(const Part& part, const Layout& source) {
  const Shape shape = part.ShapeOf(0);
  if (const auto* op = part.node->As<Transpose>())
    return source.Transposed(shape, op->Resolve(std::ssize(shape)));
  if (const auto* op = part.node->As<Gather>())
    return Narrowed(source, shape, op->axis, *SoleIndex(*op, part), 1);
  if (part.node->As<Expand>() != nullptr) return source.Expanded(shape, part.ResultShape());
  return source.Sliced(shape, Slice::Resolve(part.OperandTypes()));
}

}  // namespace

bool CanBeView(const Part& part) {
  const auto* gather = part.node->As<Gather>();
  if (gather != nullptr ? !SoleIndex(*gather, part) : !part.node->IsOneOf<Transpose, Slice, Split, Expand>())
    return false;
  return std::ranges::none_of(part.results, IsEmpty);
}

bool SumsNothing(const Part& part) {
  return part.node->As<ReduceSum>() != nullptr &&
         ElementCount(part.ShapeOf(0)) == ElementCount(part.ResultShape());
}

std::optional<std::vector<Layout>> ViewLayouts(const Part& part, const Layout& source) {
  std::vector<Layout> layouts;
  const auto* split = part.node->As<Split>();
  int64_t start = 0;
  for (const TensorType& result : part.results) {
    const int64_t count = split != nullptr ? result.dim(split->axis).constant() : 0;
    std::optional<Layout> layout = split != nullptr
                                       ? Narrowed(source, part.ShapeOf(0), split->axis, start, count)
                                       : SoleLayout(part, source);
    if (!layout) return std::nullopt;
    layouts.push_back(std::move(*layout));
    start += count;
  }
  return layouts;
}

}  // namespace tensorsan
