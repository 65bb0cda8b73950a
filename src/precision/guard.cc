#include "precision/guard.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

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

Selection Only(size_t candidates, std::span<const Suspects> groups) {
  Selection selection(candidates);
  for (const Suspects& group : groups) std::fill_n(selection.begin() + group.first, group.count, true);
  return selection;
}

// Whether a model that erred by `error` should do, now that the `removed` part of its energy is gone.
bool IsPromising(double error, double removed, double rest, double tolerance) {
  const double share = std::isfinite(error) ? std::pow(tolerance / error, 2) : 1;
  return rest == 0 || (std::isfinite(rest) && rest <= std::min(share, kLeastProgress) * (rest + removed));
}

// The estimates are cautious, so fewer of the suspects may do. The first `too_few` are known not to.
bool Pardon(std::vector<Suspects>& reverted, size_t too_few, size_t candidates,
            FunctionRef<bool(const Selection&)> holds) {
  const auto holds_without = [&](size_t count) {
    Selection selection = Only(candidates, std::span(reverted).first(count));
    selection.flip();
    return holds(selection);
  };
  bool last_held = true;
  while (too_few + 1 < reverted.size()) {
    const size_t middle = std::midpoint(too_few, reverted.size());
    last_held = holds_without(middle);
    if (last_held) {
      reverted.resize(middle);
    } else {
      too_few = middle;
    }
  }
  return last_held || holds_without(reverted.size());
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
  size_t too_few = 0;
  for (int splits = 0; !narrow.empty();) {
    const auto place = std::ranges::max_element(narrow, {}, &Suspects::error);
    const Suspects worst = *place;
    narrow.erase(place);
    if (worst.count > 1 && splits++ < kMostSplits) {
      const size_t half = worst.count / 2;
      for (Suspects part : {Suspects{worst.first, half}, Suspects{worst.first + half, worst.count - half}}) {
        part.error = probe(Only(candidates, {&part, 1}));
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
    too_few = verdict.reverted.size();
  }
  if (verdict.holds) {
    verdict.holds = Pardon(verdict.reverted, too_few, candidates,
                           [&](const Selection& selection) { return verify(selection) <= tolerance; });
  }
  return verdict;
}

}  // namespace tensorsan
