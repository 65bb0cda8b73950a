#include "kernels/broadcast.h"

#include <algorithm>

#include "base/error.h"

namespace tensorsan::kernels {

int64_t ElementCount(std::span<const int64_t> shape) {
  // The other sizes of an empty tensor may be too large to multiply.
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

Extents BroadcastShape(const Extents& a, const Extents& b) {
  Extents shape = a.size() >= b.size() ? a : b;
  const Extents& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 1; i <= shorter.size(); ++i) {
    if (shorter[shorter.size() - i] != 1) shape[shape.size() - i] = shorter[shorter.size() - i];
  }
  return shape;
}

Extents BroadcastStrides(const Extents& from, const Extents& to) {
  Extents strides(to.size(), 0);
  int64_t stride = ElementCount(from) == 0 ? 0 : 1;
  for (size_t i = 1; i <= from.size(); ++i) {
    const int64_t extent = from[from.size() - i];
    if (extent == 1) continue;
    Expect(i <= to.size() && extent == to[to.size() - i],
           "a kernel's operand does not broadcast to its output");
    strides[to.size() - i] = stride;
    stride *= extent;
  }
  return strides;
}

size_t ColumnAxes(const Extents& shape, const std::vector<Extents>& strides) {
  size_t axes = shape.size();
  for (const Extents& operand : strides) {
    for (;; --axes) {
      const StridedIndex columns = {std::span(shape).last(axes), std::span(operand).last(axes)};
      if (columns.is_linear() && columns.step() <= 1) break;
    }
  }
  return axes;
}

StridedIndex::StridedIndex(std::span<const int64_t> shape, std::span<const int64_t> strides) {
  for (size_t i = ElementCount(shape) == 0 ? 0 : shape.size(); i-- > 0;) {
    if (shape[i] == 1) continue;
    if (!axes_.empty() && strides[i] == axes_.back().stride * axes_.back().extent) {
      axes_.back().extent *= shape[i];
    } else {
      axes_.push_back({shape[i], strides[i]});
    }
  }
  if (axes_.empty()) axes_.push_back({1, 0});
}

}  // namespace tensorsan::kernels
