#include "session/diff_distance.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

constexpr double kMask = -1e8;
constexpr double kClampedMask = -9900;  // Converters clamp at -65504, or at -10000.
constexpr int64_t kBlock = 1024;

bool BothMask(double a, double b) {
  return std::min(a, b) <= kMask && a <= kClampedMask && b <= kClampedMask;
}

double Difference(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b)) || BothMask(a, b)) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : INFINITY;
}

// Of tensors that hold no floats.
bool DifferAt(const Tensor& a, const Tensor& b, int64_t position) {
  if (HoldsStrings(a)) return StringAt(a, position) != StringAt(b, position);
  return a.IntegerAt(position) != b.IntegerAt(position);
}

// Calls visit(position, x, y) for each element of two tensors of one size.
template <typename Visit>
void ForEachPair(const Tensor& a, const Tensor& b, Visit visit) {
  std::array<double, kBlock> x{};
  std::array<double, kBlock> y{};
  for (int64_t first = 0; first < a.size(); first += kBlock) {
    const int64_t count = std::min(kBlock, a.size() - first);
    ConvertElements(a.element(), a.data() + first * ByteWidth(a.element()), ElementType::kF64, x.data(),
                    count);
    ConvertElements(b.element(), b.data() + first * ByteWidth(b.element()), ElementType::kF64, y.data(),
                    count);
    for (int64_t i = 0; i < count; ++i) visit(first + i, x[i], y[i]);
  }
}

}  // namespace

TensorDistance MeasureDistance(const Tensor& expected, const Tensor& actual) {
  if (expected.size() != actual.size() || HoldsStrings(expected) != HoldsStrings(actual)) return {INFINITY};
  if (expected.element() == actual.element() && expected.bytes() == actual.bytes()) return {};
  TensorDistance distance;
  if (!IsFloat(expected.element()) && !IsFloat(actual.element())) {
    for (int64_t i = expected.size(); i-- > 0;) {
      if (DifferAt(expected, actual, i)) distance = {distance.error + 1, i};
    }
    if (distance.position >= 0) distance.error /= expected.size();
    return distance;
  }
  double peak = 0;
  double squares = 0;
  double squared_differences = 0;
  ForEachPair(expected, actual, [&](int64_t position, double a, double b) {
    if (std::isfinite(a) && !BothMask(a, b)) peak = std::max(peak, std::abs(a));
    const double difference = Difference(a, b);
    if (difference > distance.error) distance = {difference, position};
    // A mask would drown the scores beside it, and a quantiser may clip it freely.
    if (a <= kClampedMask && b < 0) return;
    squares += std::isfinite(a) ? a * a : 0;
    squared_differences += difference * difference;
  });
  if (peak > 0) distance.error /= peak;
  distance.root_mean_square =
      std::sqrt(squared_differences / (squares > 0 && std::isfinite(squares) ? squares : 1));
  return distance;
}

double LargestMagnitude(const Tensor& tensor) {
  if (HoldsStrings(tensor)) return 0;
  double peak = 0;
  ForEachPair(tensor, tensor, [&](int64_t /*position*/, double a, double /*same*/) {
    if (std::isfinite(a) && a > kMask) peak = std::max(peak, std::abs(a));
  });
  return peak;
}

bool MayBeWithin(const Tensor& expected, const Tensor& actual, double bound) {
  if (HoldsStrings(expected) || HoldsStrings(actual)) return expected.element() == actual.element();
  constexpr int64_t kProbes = 64;
  for (int64_t i = 0; i < expected.size(); i += (expected.size() / kProbes) | 1) {
    if (Difference(expected.FloatAt(i), actual.FloatAt(i)) > bound) return false;
  }
  return true;
}

bool AreReordered(const Tensor& expected, const Tensor& actual, double noise) {
  if (!IsFloat(expected.element()) || !IsFloat(actual.element())) return false;
  if (expected.size() != actual.size() || MeasureDistance(expected, actual).error <= noise) return false;
  const auto sorted = [](const Tensor& tensor) {
    Tensor copy = Convert(tensor, ElementType::kF64).Clone();
    std::ranges::sort(copy.mutable_values<double>(),
                      [](double a, double b) { return !std::isnan(a) && (std::isnan(b) || a < b); });
    return copy;
  };
  return MeasureDistance(sorted(expected), sorted(actual)).error <= noise;
}

int64_t CountDifferences(const Tensor& expected, const Tensor& actual, double bound) {
  int64_t count = 0;
  if (HoldsStrings(expected)) {
    for (int64_t i = 0; i < expected.size(); ++i) count += DifferAt(expected, actual, i);
    return count;
  }
  ForEachPair(expected, actual,
              [&](int64_t /*position*/, double a, double b) { count += Difference(a, b) > bound; });
  return count;
}

Tensor InPlaceOf(const Tensor& expected, const Tensor& actual) {
  Tensor replacement = Convert(expected, actual.element()).Reshaped(actual.shape());
  if (expected.element() == actual.element() || !IsFloat(actual.element())) return replacement;
  ForEachPair(expected, actual, [&](int64_t position, double a, double b) {
    if (BothMask(a, b)) CopyElements(actual, position, replacement, position, 1);
  });
  return replacement;
}

Tensor AddDifference(const Tensor& base, const Tensor& expected, const Tensor& actual) {
  if (!IsFloat(base.element())) return Convert(actual, base.element()).Reshaped(base.shape());
  Tensor moved = Convert(base, ElementType::kF64).Clone();
  const std::span<double> values = moved.mutable_values<double>();
  ForEachPair(expected, actual, [&](int64_t position, double a, double b) {
    const double difference = Difference(a, b);
    if (difference > 0) values[position] = std::isinf(difference) ? b : values[position] + (b - a);
  });
  return Convert(moved, base.element());
}

double NoiseOf(ElementType type) {
  if (type == ElementType::kBF16) return 4e-2;  // Ten roundings, as for float16.
  if (type == ElementType::kF16) return 5e-3;
  return IsFloat(type) ? 1e-4 : 0;  // Runtimes sum in different orders, and approximate their functions.
}

}  // namespace tensorsan
