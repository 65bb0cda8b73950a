#pragma once

#include <span>
#include <vector>

#include "compile/exact_plan.h"
#include "ir/model.h"
#include "sanitize/ledger.h"
#include "sanitize/outcome.h"

namespace tensorsan {

struct Inquiry {
  double tolerance = CheckOptions().tolerance;
  std::span<const PlacedFinding> notes;  // Known beforehand. They take their places among the findings.
};

// Runs the model again on the exact plan, finds where each fault is born, and judges it by what it does to
// the outputs. An absent input takes its default. It leaves the peaks of its last run in the context.
std::vector<Finding> Diagnose(const Model& model, const std::vector<Tensor>& inputs, const Inquiry& inquiry,
                              ExactPlan& plan, RunContext& context);

}  // namespace tensorsan
