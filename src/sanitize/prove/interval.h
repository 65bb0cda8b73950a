#pragma once

#include <algorithm>
#include <limits>

#include "tensor/element_type.h"

namespace tensorsan {

inline constexpr double kUnlimited = std::numeric_limits<double>::infinity();

// The values that an element may have. An infinite end means that it may be that infinity.
struct Interval {
  double low = -kUnlimited;
  double high = kUnlimited;
  bool nan = false;  // Whether it may be NaN besides.

  static Interval Point(double value) { return {value, value}; }
  static Interval Around(double radius) { return {-radius, radius}; }
  static Interval Anything() { return {-kUnlimited, kUnlimited, true}; }
  static Interval OfType(ElementType type);  // Its finite values.

  double magnitude() const { return std::max(-low, high); }
  bool bounded() const { return magnitude() < kUnlimited; }
  bool Contains(double value) const { return low <= value && value <= high; }
  bool operator==(const Interval&) const = default;
};

Interval Hull(const Interval& a, const Interval& b);
Interval Clamped(const Interval& x, const Interval& limits);

// Moves each end outward by a share of itself, and then by `absolute`.
Interval Widened(const Interval& x, double relative, double absolute = 0);

// IEEE arithmetic is monotonic, so rounding these ends as the operation rounds its result bounds that result.
Interval operator-(const Interval& x);
Interval operator+(const Interval& a, const Interval& b);
Interval operator-(const Interval& a, const Interval& b);
Interval operator*(const Interval& a, const Interval& b);
Interval operator/(const Interval& a, const Interval& b);
Interval Absolute(const Interval& x);

// What is left of the values in a tensor of that type. An integer that may wrap may be any.
Interval Stored(const Interval& x, ElementType type);

// Rounding to a float type moves x by at most relative * |x| + absolute.
struct RoundingError {
  double relative = 0;
  double absolute = 0;
};
RoundingError RoundingErrorOf(ElementType type);

}  // namespace tensorsan
