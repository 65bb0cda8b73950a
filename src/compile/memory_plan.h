#pragma once

#include <vector>

#include "runtime/schedule.h"

namespace tensorsan {

// Throws a kLimit error if the machine's memory cannot hold such a tensor.
void RequireMemoryFor(ElementType element, const Shape& shape);

// Places the schedule's arena buffers and its kernels' scratch. A step that may overwrite an input does so if
// it is the last to read it. Also finds the results that could take the memory of an argument.
void PlanMemory(Schedule& schedule, const std::vector<Tensor>& arguments, int threads);

}  // namespace tensorsan
