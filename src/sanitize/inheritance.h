#pragma once

#include <vector>

#include "sanitize/execution.h"
#include "sanitize/taint.h"

namespace tensorsan {

// Carries each fault of the operands into the results that it touches.
void Inherit(Ledger& ledger, const Execution& run, const std::vector<Traced>& operands,
             std::vector<Traced>& results);

// Whether the fault has changed the shape of an operand, or an operand that decides the results' shapes.
bool DecidesShapes(const Strand& strand, const OpInfo& info);

}  // namespace tensorsan
