#pragma once

#include <cstddef>
#include <vector>

#include "base/function_ref.h"

// The accuracy guard: finds few candidates that must stay in float32 for a model's error to be tolerable.
namespace tensorsan {

// For each candidate, whether it is narrow.
using Selection = std::vector<bool>;

// Neighbouring candidates.
struct Suspects {
  size_t first = 0;
  size_t count = 0;
  double error = 0;  // Of the model in which only they are narrow.
};

struct GuardVerdict {
  bool holds = false;              // If so, the last call of `verify` had the selection that does.
  std::vector<Suspects> reverted;  // In the order in which they went back to float32.
};

// Both functions give the error of the model with a selection. `verify` decides, and `probe` is a cheaper
// estimate, first called after `verify` has failed. A selection with nothing narrow never holds, unless there
// are no candidates. The calls are bounded whatever the number of candidates.
GuardVerdict GuardAccuracy(size_t candidates, double tolerance, FunctionRef<double(const Selection&)> verify,
                           FunctionRef<double(const Selection&)> probe);

}  // namespace tensorsan
