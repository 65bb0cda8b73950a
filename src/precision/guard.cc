#include "precision/guard.h"

#include <algorithm>
#include <cmath>

// Rounding errors are independent, so their squares add. The search halves whichever group errs most, so one
// sensitive node among n costs 2 log n probes, and it verifies only when the sum of the rest promises
// success.
namespace tensorsan {
namespace {

constexpr int kMostSplits = 64;  // After that, whole groups go back.
constexpr double kLeastProgress = 0.9;

double Energy(const std::vector<Suspects>& groups) {
  double sum = 0;
  for (const Suspects& group : groups) sum += group.error * group.error;
  return sum;
}

Selection Only(size_t candidates, const std::vector<Suspects>& groups) {
  Selection selection(candidates);
  for (const Suspects& group : groups) std::fill_n(selection.begin() + group.first, group.count, true);
  return selection;
}

// Whether a model that erred by `error` should do, now that the `removed` part of its energy is gone.
bool IsPromising(double error, double removed, double rest, double tolerance) {
  const double share = std::isfinite(error) ? std::pow(tolerance / error, 2) : 1;
  return rest == 0 || (std::isfinite(rest) && rest <= std::min(share, kLeastProgress) * (rest + removed));
}

}  // namespace

GuardVerdict GuardAccuracy(size_t candidates, double tolerance, FunctionRef<double(const Selection&)> verify,
                           FunctionRef<double(const Selection&)> probe) {
  GuardVerdict verdict;
  double error = verify(Selection(candidates, true));
  verdict.holds = error <= tolerance;
  if (verdict.holds || candidates == 0) return verdict;

  std::vector<Suspects> narrow = {{0, candidates, error}};
  double removed = 0;  // Since the last verification.
  for (int splits = 0; !narrow.empty();) {
    const auto place = std::ranges::max_element(narrow, {}, &Suspects::error);
    const Suspects worst = *place;
    narrow.erase(place);
    if (worst.count > 1 && splits++ < kMostSplits) {
      const size_t half = worst.count / 2;
      for (Suspects part : {Suspects{worst.first, half}, Suspects{worst.first + half, worst.count - half}}) {
        part.error = probe(Only(candidates, {part}));
        narrow.push_back(part);
      }
      continue;
    }
    verdict.reverted.push_back(worst);
    removed += worst.error * worst.error;
    if (narrow.empty() || (narrow.size() > 1 && !IsPromising(error, removed, Energy(narrow), tolerance)))
      continue;
    error = verify(Only(candidates, narrow));
    verdict.holds = error <= tolerance;
    if (verdict.holds) break;
    removed = 0;
  }
  return verdict;
}

}  // namespace tensorsan
