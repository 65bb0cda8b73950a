#pragma once

#include <map>
#include <memory>
#include <vector>

#include "compile/plan.h"
#include "devices/async_run.h"

namespace tensorsan {

// A graph of host nodes, Launches and Transfers, bound to devices. Each device packs the weights for itself.
// Many threads may use it at once.
class Replica {
 public:
  // The graph's device numbers are positions in `devices`. The graph and the devices must outlive this.
  // Throws if a device cannot start.
  Replica(const Graph& graph, std::vector<Device*> devices, kernels::Isa isa);

  // Of the devices that it uses.
  int64_t threads() const;

  // Adds a step for each node, and returns the outputs.
  AsyncValues Schedule(AsyncRun& run, const std::vector<Tensor>& arguments) const;

 private:
  struct Step {
    const Node* node = nullptr;
    Device* device = nullptr;
    std::unique_ptr<Plan> plan;  // Of a Launch.

    std::vector<Tensor> Run(const std::vector<Tensor>& operands, RunContext& context) const;
  };

  const Graph& graph_;
  std::map<Device*, Target> targets_;
  std::vector<Step> steps_;
};

}  // namespace tensorsan
