#pragma once

#include <cstdint>
#include <deque>
#include <random>
#include <vector>

#include "runtime/guard_pages.h"
#include "runtime/schedule.h"

namespace tensorsan {

class Frame;

// Runs schedules so that a fault of a kernel or of the planner becomes a kInternal error that names the step.
// Otherwise the results and the alarms are those of a plain run. See docs/self-check.md.
class SelfCheck {
 public:
  // Each run draws new orders of steps and tasks from the seed.
  explicit SelfCheck(uint64_t seed) : random_(seed) {}

  std::vector<Tensor> Run(const Schedule& schedule, const std::vector<Tensor>& arguments,
                          RunContext& context);

 private:
  std::vector<size_t> RandomOrder(const Dependencies& dependencies);

  // Returns the fault flags that the step raises.
  int RunStep(const Step& step, Frame& frame, int workers);

  std::mt19937_64 random_;
  std::deque<GuardedPages> memory_;
};

// The value of TENSORSAN_SELF_CHECK_SEED, or zero.
uint64_t SelfCheckSeed();

}  // namespace tensorsan
