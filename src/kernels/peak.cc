#include "kernels/peak.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "kernels/loops.h"

namespace tensorsan::kernels {
namespace {

using Clock = std::chrono::steady_clock;

// The best of several spells counts, since other work may take a core during some.
constexpr int kSpells = 20;
constexpr std::chrono::duration<double> kSpell(0.005);
constexpr int64_t kRounds = 4096;  // Between two looks at the clock: some 20 microseconds.

}  // namespace

double MeasurePeakFlops(Isa isa, int threads) {
  const Loops& loops = LoopsFor(isa);
  std::array<std::atomic<int64_t>, kSpells> done = {};
  const Clock::time_point start = Clock::now();
  const auto work = [&] {
    for (int64_t spell = 0; spell < kSpells;) {
      float sum = 0x1p-30F;
      const int64_t flops = loops.multiply_add(kRounds, &sum);
      spell = static_cast<int64_t>((Clock::now() - start) / kSpell);
      if (spell < kSpells) done[spell] += flops;
    }
  };
  {
    std::vector<std::jthread> others;
    for (int i = 1; i < threads; ++i) others.emplace_back(work);
    work();
  }
  return static_cast<double>(std::ranges::max_element(done)->load()) / kSpell.count();
}

}  // namespace tensorsan::kernels
