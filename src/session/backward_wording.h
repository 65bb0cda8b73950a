#pragma once

#include "session/backward_check.h"

namespace tensorsan {

// Puts an error of the backward model in the terms of the user's file: its nodes, and their forward operands.
Finding AsGradientFinding(Finding finding, const BackwardModel& backward, const ForwardRun& run);

}  // namespace tensorsan
