#include "sanitize/shadow.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/float_flags.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

constexpr double kRoundingNoise = 1e-5;

bool AreAlike(double a, double b) {
  if (!std::isfinite(a) || !std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
  return std::abs(a - b) <= kRoundingNoise * std::abs(a) + FLT_MIN;
}

// Keeps only what differs by more than rounding, so that a shadow ends where the graph absorbs the infinity.
Tensor Settle(const Tensor& wide, const Tensor& value) {
  if (!IsFloat(value.element())) return Identical(wide, value) ? Tensor() : wide;
  Tensor shadow = Convert(wide, ElementType::kF64).Clone();
  const Tensor rounded = Convert(Convert(wide, value.element()), ElementType::kF64);
  const Tensor actual = Convert(value, ElementType::kF64);
  const std::span<double> out = shadow.mutable_values<double>();
  const std::span<const double> in_range = rounded.values<double>();
  const std::span<const double> real = actual.values<double>();
  bool differs = false;
  for (size_t i = 0; i < out.size(); ++i) {
    if (std::isfinite(in_range[i])) out[i] = in_range[i];
    if (AreAlike(out[i], real[i])) {
      out[i] = real[i];
    } else {
      differs = true;
    }
  }
  return differs ? shadow : Tensor();
}

// While the shadows fit the real types, the tuned kernels serve, and are much faster.
std::vector<Tensor> RerunIfInRange(const Execution& run, std::vector<Tensor> operands) {
  if ((run.fault_flags & FE_OVERFLOW) != 0) return {};
  TakeFaultFlags();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i]) operands[i] = Convert(operands[i], run.operands[i].element());
  }
  if ((TakeFaultFlags() & FE_OVERFLOW) != 0) return {};
  std::vector<Tensor> results = run.Rerun(operands);
  return (TakeFaultFlags() & FE_OVERFLOW) == 0 ? results : std::vector<Tensor>();
}

}  // namespace

std::vector<Tensor> CastShadows(const Execution& run, const std::vector<Tensor>& shadows) {
  std::vector<Tensor> operands = run.operands;
  for (size_t i = 0; i < shadows.size(); ++i) {
    if (shadows[i]) operands[i] = shadows[i];
  }
  std::vector<Tensor> results = RerunIfInRange(run, operands);
  if (results.empty()) results = run.RerunInFloat64(operands);
  for (size_t i = 0; i < results.size(); ++i) results[i] = Settle(results[i], run.results[i]);
  results.resize(run.results.size());
  return results;
}

double DistanceFromShadow(const Tensor& value, const Tensor& shadow) {
  if (!shadow) return 0;
  if (!IsFloat(value.element())) return Identical(value, shadow) ? 0 : INFINITY;
  const Tensor actual = Convert(value, ElementType::kF64);
  const std::span<const double> real = actual.values<double>();
  const std::span<const double> wide = shadow.values<double>();
  double largest = 0;
  double distance = 0;
  for (size_t i = 0; i < real.size(); ++i) {
    if (!std::isfinite(real[i]) || !std::isfinite(wide[i])) continue;
    largest = std::max({largest, std::abs(real[i]), std::abs(wide[i])});
    distance = std::max(distance, std::abs(real[i] - wide[i]));
  }
  return distance > 0 ? distance / largest : 0;
}

}  // namespace tensorsan
