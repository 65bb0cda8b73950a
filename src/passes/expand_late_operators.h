#pragma once

#include "ir/graph.h"

namespace tensorsan {

// Spells Log1p and Expm1, which few runtimes have yet, in older operators that are as exact near zero.
void ExpandLateOperators(Graph& graph);

}  // namespace tensorsan
