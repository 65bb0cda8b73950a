#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "compile/program.h"

namespace tensorsan {

// Runs the nodes of an imported graph one at a time: on the tuned kernels, so with their rounding and their
// range, but with no fusion, folding or Winograd.
class ExactPlan {
 public:
  explicit ExactPlan(kernels::Isa isa) : isa_(isa) {}

  // `node` has no regions, and must outlive the plan. An operand may differ from the graph's constant.
  // The fault flags are left raised.
  std::vector<Tensor> Run(const Node& node, const std::vector<Tensor>& operands, FaultSink& faults,
                          RunContext& context);

 private:
  // For each operand: its element type and rank, or a mark that it is omitted or is the graph's constant.
  using Signature = std::vector<int64_t>;
  using Programs = std::map<std::pair<const Node*, Signature>, std::shared_ptr<const Program>>;

  std::shared_ptr<const Program> ProgramFor(const Node& node, const std::vector<Tensor>& operands);

  kernels::Isa isa_;
  ForkSafeMutex mutex_;
  Programs weighty_;  // Kept, since they may have packed their weights.
  Programs light_;    // Dropped when there are too many.
};

}  // namespace tensorsan
