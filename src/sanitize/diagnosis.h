#pragma once

#include <vector>

#include "compile/exact_plan.h"
#include "ir/model.h"
#include "sanitize/finding.h"

namespace tensorsan {

// Runs the model again on the exact plan, finds where each fault is born, and judges it by what it does to
// the outputs. An absent input takes its default.
std::vector<Finding> Diagnose(const Model& model, const std::vector<Tensor>& inputs, double tolerance,
                              ExactPlan& plan, RunContext& context);

}  // namespace tensorsan
