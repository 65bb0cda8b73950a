#pragma once

#include <vector>

#include "session/backward_model.h"

namespace tensorsan {

struct ForwardRun {
  const Model& model;
  Checker& checker;
  BackwardModels& backwards;
  const std::vector<Tensor>& inputs;
  const CheckOptions& options;
  RunContext& context;
};

// Adds the faults of the gradient, and the loss scales, to what a check of the forward pass has found.
void CheckBackward(const ForwardRun& run, Outcome& outcome);

}  // namespace tensorsan
