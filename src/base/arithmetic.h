#pragma once

#include <cstdint>

#include "base/error.h"

namespace tensorsan {

// For sizes that come from a user's file.
inline int64_t CheckedAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) Fail(ErrorKind::kLimit, "the size {} + {} is too large", a, b);
  return sum;
}

inline int64_t CheckedMultiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) Fail(ErrorKind::kLimit, "the size {} x {} is too large", a, b);
  return product;
}

// These three need b > 0.
constexpr int64_t FloorDivide(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t CeilDivide(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDivide(a, b) * b; }

}  // namespace tensorsan
