#pragma once

#include "ir/graph.h"

namespace tensorsan {

// Checks every invariant of a graph and its regions from scratch, and throws at the first that is broken.
void Verify(const Graph& graph);

// Throws unless the operator takes these operands and gives so many results.
void VerifyArity(const OpInfo& info, const Values& operands, size_t result_count);

}  // namespace tensorsan
