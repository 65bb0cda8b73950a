#pragma once

#include <cstdint>

#include "tensor/tensor.h"

namespace tensorsan {

// A set of a tensor's elements. The empty set has no shape, and costs nothing.
class Mask {
 public:
  Mask() = default;

  template <typename Predicate>
  static Mask Where(const Shape& shape, Predicate holds) {
    Tensor flags = Tensor::Uninitialized(ElementType::kBool, shape);
    const std::span<bool> out = flags.mutable_values<bool>();
    bool any = false;
    for (int64_t i = 0; i < std::ssize(out); ++i) any |= out[i] = holds(i);
    Mask mask;
    if (any) mask.flags_ = std::move(flags);
    return mask;
  }

  static Mask All(const Shape& shape);
  static Mask Of(const Shape& shape, const std::vector<int64_t>& positions);
  static Mask OfNonZero(const Tensor& tensor);
  static Mask OfNan(const Tensor& tensor);
  static Mask OfInfinity(const Tensor& tensor);
  static Mask OfDifference(const Tensor& a, const Tensor& b);  // Of their bits. They have one type and shape.

  explicit operator bool() const { return static_cast<bool>(flags_); }
  bool Contains(int64_t position) const { return flags_ && flags_.data()[position] != std::byte{0}; }
  int64_t First() const;  // Needs an element.
  int64_t Count() const;

  // As a bool tensor.
  Tensor Flags(const Shape& shape) const {
    return flags_ ? flags_ : Tensor::Zeros(ElementType::kBool, shape);
  }

  Mask BroadcastTo(const Shape& shape) const;

  friend Mask operator|(const Mask& a, const Mask& b);
  friend Mask operator&(const Mask& a, const Mask& b);
  friend Mask operator-(const Mask& a, const Mask& b);

 private:
  Tensor flags_;
};

// A copy in which the marked elements are those of `source`, converted.
Tensor Overwritten(const Tensor& tensor, const Mask& mask, const Tensor& source);

// A copy in which the marked elements are `value`.
Tensor Overwritten(const Tensor& tensor, const Mask& mask, double value);

}  // namespace tensorsan
