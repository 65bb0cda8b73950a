#pragma once

#include <string>
#include <vector>

#include "ir/origin.h"

namespace tensorsan {

struct StepTime {
  std::string kernel;  // "reference" where the operator has no tuned kernel.
  std::string op;
  Provenance origins;
  double flops = 0;
  double seconds = 0;
  double start = 0;  // In seconds since the run began.
  int worker = 0;    // The thread that led the step. Those of different threads may overlap.
};

// The steps of one run, in the order in which they ended.
using Profile = std::vector<StepTime>;

}  // namespace tensorsan
