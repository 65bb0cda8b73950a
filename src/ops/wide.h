#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <type_traits>

#include "base/float_flags.h"
#include "tensor/convert.h"

// The reference computes in three wide types, double, int64_t and uint64_t, and rounds each result once.
namespace tensorsan {

// Calls `visit` with a zero of the wide type that holds every value of `element`.
template <typename Visit>
void WithWideType(ElementType element, Visit visit) {
  if (IsFloat(element)) return visit(double{});
  if (element == ElementType::kU64) return visit(uint64_t{});
  return visit(int64_t{});
}

// An operand's elements in a wide type. An omitted operand has none.
template <typename T = double>
class Wide : public std::span<const T> {
 public:
  explicit Wide(const Tensor& tensor) {
    if (!tensor) return;
    owner_ = Convert(tensor, kElementTypeOf<T>);
    std::span<const T>::operator=(owner_.values<T>());
  }

 private:
  Tensor owner_;
};

// Zeroed elements of a wide type, to compute a result in.
template <typename T = double>
class Scratch : public std::span<T> {
 public:
  explicit Scratch(Shape shape) : owner_(Tensor::Zeros(kElementTypeOf<T>, std::move(shape))) {
    std::span<T>::operator=(owner_.mutable_values<T>());
  }

  const Tensor& tensor() const { return owner_; }
  void RoundInto(Tensor& result) const { ConvertInto(owner_, result); }

 private:
  Tensor owner_;
};

// Integers wrap around. A signed one then raises the overflow flag, so that the sanitizer looks closer.
template <typename T>
T Flagged(T wrapped, bool overflowed) {
  if (std::is_signed_v<T> && overflowed) RaiseFaultFlags(FE_OVERFLOW);
  return wrapped;
}

template <typename T>
T Plus(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    const bool overflowed = __builtin_add_overflow(a, b, &a);
    return Flagged(a, overflowed);
  } else {
    return a + b;
  }
}

template <typename T>
T Minus(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    const bool overflowed = __builtin_sub_overflow(a, b, &a);
    return Flagged(a, overflowed);
  } else {
    return a - b;
  }
}

template <typename T>
T Times(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    const bool overflowed = __builtin_mul_overflow(a, b, &a);
    return Flagged(a, overflowed);
  } else {
    return a * b;
  }
}

template <typename T>
bool IsNanValue(T x) {
  if constexpr (std::is_integral_v<T>) {
    return false;
  } else {
    return std::isnan(x);
  }
}

// Unlike `<`, this leaves the invalid flag alone when a NaN merely passes through.
template <typename T>
bool Below(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return a < b;
  } else {
    return std::isless(a, b);
  }
}

// These two keep a NaN.
template <typename T>
T Larger(T a, T b) {
  return Below(a, b) || IsNanValue(b) ? b : a;
}

template <typename T>
T Smaller(T a, T b) {
  return Below(b, a) || IsNanValue(b) ? b : a;
}

template <typename T>
T Magnitude(T x) {
  if constexpr (std::is_integral_v<T>) {
    return Below(x, T{}) ? Minus(T{}, x) : x;
  } else {
    return std::fabs(x);
  }
}

// Four sums, so that each addition need not wait for the last.
template <typename T>
T Dot(const T* a, const T* b, int64_t count) {
  T sums[4] = {};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (int lane = 0; lane < 4; ++lane) sums[lane] = Plus(sums[lane], Times(a[i + lane], b[i + lane]));
  }
  for (; i < count; ++i) sums[0] = Plus(sums[0], Times(a[i], b[i]));
  return Plus(Plus(sums[0], sums[1]), Plus(sums[2], sums[3]));
}

// The [rows, columns] product of a [rows, depth] matrix and the transpose of a [columns, depth] one.
template <typename T>
void MultiplyRows(const T* a, const T* b, T* product, int64_t rows, int64_t columns, int64_t depth) {
  constexpr int64_t kColumnsInCache = 16;
  for (int64_t first = 0; first < columns; first += kColumnsInCache) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = first; column < columns && column < first + kColumnsInCache; ++column) {
        product[row * columns + column] = Dot(a + row * depth, b + column * depth, depth);
      }
    }
  }
}

// The elements along one axis. A tensor has split.outer * split.inner lanes, numbered in row-major order.
template <typename T>
class Lane {
 public:
  Lane(std::span<T> all, const AxisSplit& split, int64_t lane)
      : all_(all),
        first_(lane / split.inner * split.extent * split.inner + lane % split.inner),
        stride_(split.inner) {}
  T& operator[](int64_t i) const { return all_[first_ + i * stride_]; }

 private:
  std::span<T> all_;
  int64_t first_;
  int64_t stride_;
};

// The ends of an element type's range, in its wide type. A float's are infinite.
template <typename T>
T HighestOf(ElementType element) {
  if constexpr (std::is_integral_v<T>) {
    if (element == ElementType::kBool) return 1;
    return static_cast<T>(UINT64_MAX >> (64 - BitWidth(element) + (IsSignedInteger(element) ? 1 : 0)));
  } else {
    return INFINITY;
  }
}

template <typename T>
T LowestOf(ElementType element) {
  if constexpr (std::is_integral_v<T>) {
    return IsSignedInteger(element) ? ~HighestOf<T>(element) : 0;
  } else {
    return -INFINITY;
  }
}

}  // namespace tensorsan
