#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "runtime/guard_pages.h"
#include "runtime/schedule.h"

namespace tensorsan {

// How a kernel is tried. A sound one gives the same bits and flags under any conditions.
struct TrialConditions {
  bool guard_ends = false;  // Each buffer ends at a guard page, or else starts at one.
  std::byte poison{};       // Fills the outputs and the scratch, and the worker's scratch before each task.
  int workers = 1;          // How many the kernel is told of. All its tasks run on the calling thread.
  uint64_t seed = 0;        // Shuffles the tasks.
  bool reverse_tasks = false;
};

struct StepEffects {
  std::vector<Tensor> outputs;
  int fault_flags = 0;
};

// Runs a step's kernel on copies of its inputs, with every buffer between guard pages. `memory` is kept from
// call to call. Throws a kInternal error if the kernel leaves a buffer or changes an input.
StepEffects TryKernel(const Step& step, const std::vector<Tensor>& inputs, const TrialConditions& conditions,
                      std::deque<GuardedPages>& memory);

}  // namespace tensorsan
