#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tensor/tensor.h"

// Moving elements, which needs only their width.
namespace tensorsan {

// Calls `visit` with a zero of the unsigned type that is as wide as `element`.
template <typename Visit>
void WithSameWidth(ElementType element, Visit visit) {
  const int width = ByteWidth(element);
  if (width == 1) return visit(uint8_t{});
  if (width == 2) return visit(uint16_t{});
  if (width == 4) return visit(uint32_t{});
  return visit(uint64_t{});
}

// Counts through a shape in row-major order, and keeps the offset that the strides give.
class Odometer {
 public:
  Odometer() = default;
  Odometer(Shape shape, std::vector<int64_t> strides)
      : shape_(std::move(shape)), strides_(std::move(strides)), index_(shape_.size()) {}

  int64_t offset() const { return offset_; }
  const std::vector<int64_t>& index() const { return index_; }

  // After the last position comes the first again.
  void Advance() {
    for (size_t axis = shape_.size(); axis-- > 0;) {
      if (++index_[axis] < shape_[axis]) {
        offset_ += strides_[axis];
        return;
      }
      offset_ -= (index_[axis] - 1) * strides_[axis];
      index_[axis] = 0;
    }
  }

 private:
  Shape shape_;
  std::vector<int64_t> strides_;
  std::vector<int64_t> index_;
  int64_t offset_ = 0;
};

// Reads a strided view of a tensor in row-major order, a part at a time.
class StridedReader {
 public:
  StridedReader(Tensor source, const Shape& shape, const std::vector<int64_t>& strides, int64_t offset = 0);
  static StridedReader Broadcasting(const Tensor& source, const Shape& target);

  // Writes the next `count` elements, converted to `element`.
  void Read(ElementType element, void* to, int64_t count);
  void ReadInto(Tensor& to) { Read(to.element(), to.mutable_data(), to.size()); }

 private:
  void Copy(void* to, int64_t count);

  Tensor source_;
  int64_t offset_;
  Odometer rows_;
  int64_t row_length_ = 1;
  int64_t row_stride_ = 1;
  int64_t column_ = 0;
};

// Axis i of the result is axis perm[i] of the source.
template <typename T>
std::vector<T> Permute(const std::vector<T>& items, const std::vector<int64_t>& perm) {
  std::vector<T> permuted;
  for (const int64_t axis : perm) permuted.push_back(items[axis]);
  return permuted;
}

// Only the number of elements of `to` matters, not its shape.
void TransposeInto(const Tensor& from, const std::vector<int64_t>& perm, Tensor& to);
Tensor Transposed(const Tensor& from, const std::vector<int64_t>& perm, ElementType element);
Tensor Broadcasted(const Tensor& from, const Shape& shape, ElementType element);

// Along each axis, result position i takes source position sources[axis][i]. Where any of these is negative,
// it takes `fill`, or zero if that is absent.
void RemapInto(const Tensor& from, const std::vector<std::vector<int64_t>>& sources, const Tensor& fill,
               Tensor& to);

}  // namespace tensorsan
