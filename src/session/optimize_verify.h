#pragma once

#include <vector>

#include "session/optimize.h"

namespace tensorsan {

// Runs both models node by node, so that no optional pass has a say, and fills in the samples, the error and
// the mismatch of `result`. Throws if `original` fails on the first sample.
void VerifyOptimized(Model original, Model optimized, const OptimizeOptions& options, Optimization& result);

}  // namespace tensorsan
