#pragma once

#include <vector>

#include "sanitize/execution.h"
#include "sanitize/mask.h"

namespace tensorsan {

// Given some elements of each operand, the elements of each result that they decide. An element that the node
// discards, or only tests for NaN, decides none. Where the operator gives no way to tell, all are marked.
std::vector<Mask> Dependents(const Execution& run, const std::vector<Mask>& marked);

}  // namespace tensorsan
