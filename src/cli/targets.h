#pragma once

#include "cli/commands.h"

namespace tensorsan {

// Refuses, before any work, a report that has no place to go, and a report or a repro that would replace a
// file which the command line names.
void CheckTargets(const Arguments& arguments);

}  // namespace tensorsan
