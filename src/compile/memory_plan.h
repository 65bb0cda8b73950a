#pragma once

#include <vector>

#include "runtime/schedule.h"

namespace tensorsan {

// Throws a kLimit error if the machine's memory cannot hold such a tensor.
void RequireMemoryFor(ElementType element, const Shape& shape);

// Places the schedule's arena buffers and its kernels' scratch. A step that is marked in `overwriting_steps`
// writes over an input of its result's size, if it is the last to read it.
void PlanMemory(Schedule& schedule, const std::vector<bool>& overwriting_steps);

}  // namespace tensorsan
