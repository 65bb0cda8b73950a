#pragma once

#include <limits>

namespace tensorsan {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The values that an element may have. An infinite end means that it may be that infinity.
struct Interval {
  double low = -kInfinity;
  double high = kInfinity;
  bool nan = false;  // Whether it may be NaN besides.
};

}  // namespace tensorsan
