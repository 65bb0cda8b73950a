#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "tensor/tensor.h"

namespace tensorsan {

// The memory of a tensor that grows along one axis from run to run, as a decoder's keys and values do. It has
// room to spare on that axis. Each tensor in it is a prefix, and never changes once its run has ended.
class CacheBuffer {
 public:
  // A tensor in a new buffer, with `capacity` places on `axis`. Its elements are uninitialised.
  static Tensor Start(ElementType element, Shape shape, int64_t axis, int64_t capacity);

  // `past` with more places, which the caller must fill. Absent unless `past` is the longest tensor of its
  // buffer and there is room, so two continuations of one past never share their new places.
  static Tensor Extend(const Tensor& past, int64_t length);

  CacheBuffer(int64_t axis, int64_t capacity, int64_t length)
      : axis_(axis), capacity_(capacity), length_(length) {}

  int64_t axis() const { return axis_; }
  int64_t capacity() const { return capacity_; }

 private:
  int64_t axis_;
  int64_t capacity_;
  std::atomic<int64_t> length_;
  std::shared_ptr<std::byte> bytes_;
};

// The distance between neighbours on each axis, in elements.
std::vector<int64_t> StridesOf(const Tensor& tensor);

// The tensor itself, or a copy of a cache.
Tensor Dense(const Tensor& tensor);
std::vector<Tensor> Dense(std::vector<Tensor> tensors);

}  // namespace tensorsan
