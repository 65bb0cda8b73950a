#include "tensor/shape.h"

#include <algorithm>

#include "base/error.h"

namespace tensorsan {

int64_t ElementCount(std::span<const int64_t> shape) {
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) Fail(ErrorKind::kShape, "the shape [{}] has a negative size", Join(shape));
    empty |= size == 0;
    // Zeros are skipped so that no stride of an empty tensor can overflow either.
    if (__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product)) {
      Fail(ErrorKind::kLimit, "the shape [{}] is too large for any memory", Join(shape));
    }
  }
  return empty ? 0 : product;
}

std::vector<int64_t> Strides(const Shape& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::vector<int64_t> BroadcastStrides(const Shape& shape, const Shape& target) {
  std::vector<int64_t> strides = Strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), target.size() - shape.size(), 0);
  return strides;
}

std::vector<int64_t> Unravel(int64_t position, const Shape& shape) {
  std::vector<int64_t> index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0 && position != 0;) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

int64_t NormalizeAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) Fail(ErrorKind::kShape, "a tensor of rank {} has no axis {}", rank, axis);
  return axis < 0 ? axis + rank : axis;
}

AxisSplit SplitAround(const Shape& shape, int64_t axis) {
  axis = NormalizeAxis(axis, std::ssize(shape));
  const std::span<const int64_t> sizes = shape;
  return {ElementCount(sizes.first(axis)), shape[axis], ElementCount(sizes.subspan(axis + 1))};
}

std::string ToString(const Shape& shape) { return Format("[{}]", Join(shape)); }

}  // namespace tensorsan
