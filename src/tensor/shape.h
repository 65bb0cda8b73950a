#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tensorsan {

using Shape = std::vector<int64_t>;

// Throws if a size is negative (kShape) or the product overflows (kLimit).
int64_t ElementCount(std::span<const int64_t> shape);

// Row-major, in elements.
std::vector<int64_t> Strides(const Shape& shape);

// The strides that read a tensor of `shape` as if it had been broadcast to `target`.
std::vector<int64_t> BroadcastStrides(const Shape& shape, const Shape& target);

// The coordinates of a row-major position.
std::vector<int64_t> Unravel(int64_t position, const Shape& shape);

// Turns a negative axis into a positive one. Throws a kShape error if the rank has no such axis.
int64_t NormalizeAxis(int64_t axis, int64_t rank);

struct AxisSplit {
  int64_t outer = 1;
  int64_t extent = 1;
  int64_t inner = 1;
};

// The sizes before, along and after `axis`, which may be negative.
AxisSplit SplitAround(const Shape& shape, int64_t axis);

// "[1, 128]".
std::string ToString(const Shape& shape);

}  // namespace tensorsan
