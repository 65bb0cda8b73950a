#include "sanitize/prove/interval.h"

#include <cmath>
#include <initializer_list>

#include "tensor/tiny.h"

namespace tensorsan {
namespace {

// A corner that is NaN, such as 0 * inf, stands for neighbours that are zero or lie towards another corner.
Interval Spanning(std::initializer_list<double> corners, bool nan) {
  Interval span{kUnlimited, -kUnlimited, nan};
  for (const double corner : corners) span = Hull(span, Interval::Point(std::isnan(corner) ? 0 : corner));
  return span;
}

double Rounded(double x, ElementType type) {
  if (type == ElementType::kF64) return x;
  if (IsTiny(type)) {
    return std::abs(x) > LargestFinite(type) ? std::copysign(kUnlimited, x)
                                             : DecodeTinyFloat(type, EncodeTinyFloat(type, x));
  }
  const float single = static_cast<float>(x);
  if (type == ElementType::kF16) return Float16::From(single).ToDouble();
  return type == ElementType::kBF16 ? BFloat16::From(single).ToDouble() : single;
}

}  // namespace

Interval Interval::OfType(ElementType type) {
  if (type == ElementType::kBool) return {0, 1};
  const double largest = LargestFinite(type);
  if (IsFloat(type)) return Around(largest);
  return {IsSignedInteger(type) ? -largest - 1 : 0, largest};
}

Interval Hull(const Interval& a, const Interval& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high), a.nan || b.nan};
}

Interval Clamped(const Interval& x, const Interval& limits) {
  return {std::clamp(x.low, limits.low, limits.high), std::clamp(x.high, limits.low, limits.high), x.nan};
}

Interval Widened(const Interval& x, double relative, double absolute) {
  const auto raise = [&](double end) {
    return end * (end > 0 ? 1 + relative : 1 / (1 + 2 * relative)) + absolute;
  };
  return {-raise(-x.low), raise(x.high), x.nan};
}

Interval operator-(const Interval& x) { return {-x.high, -x.low, x.nan}; }

Interval operator+(const Interval& a, const Interval& b) {
  const double low = a.low + b.low;
  const double high = a.high + b.high;
  if (std::isnan(low) || std::isnan(high)) return Interval::Anything();
  return {low, high, a.nan || b.nan || std::isnan(a.low + b.high) || std::isnan(a.high + b.low)};
}

Interval operator-(const Interval& a, const Interval& b) { return a + -b; }

Interval operator*(const Interval& a, const Interval& b) {
  return Spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high},
                  a.nan || b.nan || (a.Contains(0) && !b.bounded()) || (b.Contains(0) && !a.bounded()));
}

Interval operator/(const Interval& a, const Interval& b) {
  const bool nan = a.nan || b.nan || (!a.bounded() && !b.bounded());
  if (b.Contains(0)) return {-kUnlimited, kUnlimited, nan || a.Contains(0)};
  return Spanning({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high}, nan);
}

Interval Absolute(const Interval& x) { return {std::max({x.low, -x.high, 0.0}), x.magnitude(), x.nan}; }

Interval Stored(const Interval& x, ElementType type) {
  if (std::isnan(x.low) || std::isnan(x.high)) return Stored(Interval::Anything(), type);
  if (type == ElementType::kUnknown) return x;
  // Unless it saturates, a tiny float may overflow to NaN.
  const bool nan = x.nan || (IsTiny(type) && x.magnitude() > LargestFinite(type));
  if (type == ElementType::kF8E8M0) return {0x1p-127, LargestFinite(type), nan};
  if (IsFloat(type) && IsTiny(type)) {
    return {std::min(Rounded(x.low, type), LargestFinite(type)),
            std::max(Rounded(x.high, type), -LargestFinite(type)), nan};
  }
  if (IsFloat(type)) return {Rounded(x.low, type), Rounded(x.high, type), nan};
  const Interval all = Interval::OfType(type);
  const Interval whole{std::trunc(x.low), std::trunc(x.high)};
  // Beyond this, a double no longer tells neighbouring integers apart.
  const bool exact = !x.nan && x.magnitude() < 0x1p52;
  return exact && all.Contains(whole.low) && all.Contains(whole.high) ? whole : all;
}

RoundingError RoundingErrorOf(ElementType type) {
  // Each allows for a rounding to float32 on the way.
  if (type == ElementType::kF16) return {0x1.01p-11, 0x1.01p-25};
  if (type == ElementType::kBF16) return {0x1.01p-8, 0x1p-126};
  if (IsTiny(type)) return {2, 1};  // Loose enough for all of them.
  return {0x1.01p-24, 0x1p-126};
}

}  // namespace tensorsan
