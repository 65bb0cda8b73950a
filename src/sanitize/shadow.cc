#include "sanitize/shadow.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/float_flags.h"
#include "ops/cast.h"
#include "ops/wide.h"
#include "sanitize/quantizers.h"

namespace tensorsan {
namespace {

bool AreAlike(double a, double b, double noise) {
  if (!std::isfinite(a) || !std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
  return std::abs(a - b) <= noise * std::abs(a) + FLT_MIN;
}

// While the shadows fit the real types, the tuned kernels serve, and are much faster.
std::vector<Tensor> RerunIfInRange(const Execution& run, std::vector<Tensor> operands) {
  TakeFaultFlags();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (IsFloat(run.operands[i].element())) operands[i] = Convert(operands[i], run.operands[i].element());
  }
  if ((TakeFaultFlags() & FE_OVERFLOW) != 0) return {};
  std::vector<Tensor> results = run.Rerun(operands);
  return (TakeFaultFlags() & FE_OVERFLOW) == 0 ? results : std::vector<Tensor>();
}

// Operands that share an integer type must go on sharing one.
std::vector<Tensor> WithShadows(const Execution& run, const std::vector<Tensor>& shadows) {
  std::vector<Tensor> operands = run.operands;
  for (size_t i = 0; i < shadows.size(); ++i) {
    if (!shadows[i]) continue;
    operands[i] = shadows[i];
    const ElementType narrow = run.operands[i].element();
    for (Tensor& other : operands) {
      if (IsInteger(narrow) && other.element() == narrow) other = Convert(other, shadows[i].element());
    }
  }
  return operands;
}

std::vector<Tensor> WideResults(const Execution& run, const std::vector<Tensor>& shadows) {
  if (auto results = QuantizedShadows(run, shadows)) return *std::move(results);
  const bool shadows_first = !shadows.empty() && shadows[0];
  if (shadows_first && run.node.As<Cast>() != nullptr && IsInteger(run.results[0].element())) {
    // Only what the fault changed is spared the cast's own wrapping.
    const Mask changed = Changed(run.operands[0], shadows[0]);
    return {Overwritten(Convert(run.results[0], ElementType::kI64), changed, shadows[0])};
  }
  const std::vector<Tensor> operands = WithShadows(run, shadows);
  std::vector<Tensor> results = shadows.empty() ? std::vector<Tensor>() : RerunIfInRange(run, operands);
  if (results.empty()) results = run.RerunInFloat64(operands);
  return results;
}

template <typename T>
double DistanceAs(const Tensor& value, const Tensor& other) {
  const Wide<T> a(value);
  const Wide<T> b(other);
  // Lanes of their own let the compiler use vectors.
  constexpr size_t kLanes = 16;
  T largest[kLanes] = {};
  T distance[kLanes] = {};
  const auto visit = [&](size_t lane, T x, T y) {
    const T difference = std::abs(x - y);
    const bool finite = difference <= std::numeric_limits<T>::max();
    distance[lane] = std::max(distance[lane], finite ? difference : 0);
    largest[lane] = std::max(largest[lane], finite ? std::max(std::abs(x), std::abs(y)) : 0);
  };
  size_t i = 0;
  for (; i + kLanes <= a.size(); i += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) visit(lane, a[i + lane], b[i + lane]);
  }
  for (; i < a.size(); ++i) visit(0, a[i], b[i]);
  const double most = std::ranges::max(distance);
  return most > 0 ? most / std::ranges::max(largest) : 0;
}

}  // namespace

Shadows CastShadows(const Execution& run, const std::vector<Tensor>& shadows) {
  Shadows cast{WideResults(run, shadows)};
  for (size_t i = 0; i < shadows.size() && cast.results.empty(); ++i) {
    cast.change_shape |= shadows[i] && run.node.op().info().shape_operands.Contains(i);
  }
  for (size_t i = 0; i < cast.results.size(); ++i) cast.results[i] = Settle(cast.results[i], run.results[i]);
  cast.results.resize(run.results.size());
  return cast;
}

Tensor Settle(const Tensor& wide, const Tensor& value, double noise) {
  if (Identical(wide, value)) return {};
  if (!IsFloat(value.element())) return Identical(wide, Convert(value, wide.element())) ? Tensor() : wide;
  Tensor shadow = Tensor::Uninitialized(ElementType::kF64, value.shape());
  ConvertInto(wide, shadow);
  const std::span<double> out = shadow.mutable_values<double>();
  const Wide<double> real(value);
  bool differs = false;
  for (size_t i = 0; i < out.size(); ++i) {
    if (AreAlike(out[i], real[i], noise)) {
      out[i] = real[i];
    } else {
      differs = true;
    }
  }
  return differs ? shadow : Tensor();
}

Mask Changed(const Tensor& value, const Tensor& shadow) {
  return shadow ? Mask::OfDifference(shadow, Convert(value, shadow.element())) : Mask();
}

Mask InRange(const Tensor& shadow, ElementType type) {
  if (!shadow) return {};
  const Wide<double> values(shadow);
  const double largest = LargestFinite(type);
  return Mask::Where(shadow.shape(), [&](int64_t i) { return std::abs(values[i]) <= largest; });
}

double Distance(const Tensor& value, const Tensor& other) {
  if (value.shape() != other.shape()) return INFINITY;
  if (!IsFloat(value.element())) return Identical(Convert(value, other.element()), other) ? 0 : INFINITY;
  const bool both_float32 = value.element() == ElementType::kF32 && other.element() == ElementType::kF32;
  return both_float32 ? DistanceAs<float>(value, other) : DistanceAs<double>(value, other);
}

}  // namespace tensorsan
