#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/kernel.h"

namespace tensorsan::kernels {

int64_t ElementCount(std::span<const int64_t> shape);

// By NumPy's rules, for two shapes that are known to fit.
Extents BroadcastShape(const Extents& a, const Extents& b);

// The strides of a dense tensor of shape `from` along the axes of `to`: zero where it is repeated.
Extents BroadcastStrides(const Extents& from, const Extents& to);

// The most trailing axes of `shape` over which each operand, given by its strides, is either dense or
// constant.
size_t ColumnAxes(const Extents& shape, const std::vector<Extents>& strides);

// Turns a row-major index over some axes into an offset. It merges axes where their strides allow.
class StridedIndex {
 public:
  StridedIndex(std::span<const int64_t> shape, std::span<const int64_t> strides);

  int64_t Offset(int64_t index) const {
    int64_t offset = 0;
    for (size_t i = 0; i + 1 < axes_.size(); ++i) {
      offset += index % axes_[i].extent * axes_[i].stride;
      index /= axes_[i].extent;
    }
    return offset + index * axes_.back().stride;
  }

  // The next RunFrom(index) offsets are step() apart.
  int64_t RunFrom(int64_t index) const { return axes_[0].extent - index % axes_[0].extent; }
  int64_t step() const { return axes_[0].stride; }
  bool is_linear() const { return axes_.size() == 1; }

 private:
  struct Axis {
    int64_t extent;
    int64_t stride;
  };
  std::vector<Axis> axes_;  // Innermost first, and never empty.
};

}  // namespace tensorsan::kernels
