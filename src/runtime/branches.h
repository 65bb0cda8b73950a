#pragma once

#include "runtime/frame.h"

// Running the independent branches of a schedule side by side.
namespace tensorsan {

// By an estimate. Large steps keep all the threads busy on their own, so this holds where steps are small or
// have no tuned kernel.
bool GainsFromBranching(const Schedule& schedule, int threads);

// Does nothing, and says so, if another caller holds the pool. Of the errors that steps throw, it throws the
// earliest step's.
bool TryRunBranches(const Schedule& schedule, const JobGraph& graph, Frame& frame, RunContext& context);

}  // namespace tensorsan
