#pragma once

#include <vector>

#include "compile/exact_plan.h"

namespace tensorsan {

// One run of one node on the exact plan, and the means to ask what other operands would have given.
struct Execution {
  const Node& node;
  ExactPlan& plan;
  RunContext& context;
  std::vector<Tensor> operands;
  std::vector<Tensor> results;
  int fault_flags = 0;

  // These two ignore faults, and give nothing if the node cannot take such operands or changes its shapes.
  std::vector<Tensor> Rerun(const std::vector<Tensor>& others) const;
  std::vector<Tensor> RerunInFloat64(std::vector<Tensor> others) const;
};

}  // namespace tensorsan
