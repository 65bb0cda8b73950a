#pragma once

#include <optional>
#include <string>

#include "ir/dim.h"
#include "tensor/tensor.h"

namespace tensorsan {

inline constexpr int64_t kMaxContents = 64;

// What is known of a value before a run.
struct TensorType {
  ElementType element = ElementType::kUnknown;
  std::optional<Dims> shape;  // Absent if even the rank is unknown.

  // The elements of an int32, int64 or bool tensor of rank 0 or 1 and at most kMaxContents elements, as far
  // as they are known. This is how sizes flow from Shape to Reshape.
  std::optional<Dims> contents;

  Tensor constant;  // The whole value, if it is known. Small integer constants have `contents` too.

  static TensorType Of(ElementType element, const Shape& shape);
  static TensorType OfConstant(const Tensor& value);

  // False for an omitted operand.
  explicit operator bool() const { return element != ElementType::kUnknown; }

  // These need a shape.
  const Dims& dims() const { return shape.value(); }
  int64_t rank() const { return std::ssize(dims()); }
  const Dim& dim(int64_t axis) const { return dims()[NormalizeAxis(axis, rank())]; }

  std::optional<Shape> StaticShape() const;

  // The value, if `constant` or `contents` give all of it.
  Tensor KnownValue() const;
};

// NumPy's broadcasting. Throws a kShape error if the shapes never broadcast.
Dims BroadcastShapes(const Dims& a, const Dims& b);

// What holds for a value that is either `a` or `b`.
TensorType Merge(const TensorType& a, const TensorType& b);

// Whether no tensor has both types.
bool Conflict(const TensorType& a, const TensorType& b);

// "float32[batch, 128]".
std::string Describe(const TensorType& type);

}  // namespace tensorsan
