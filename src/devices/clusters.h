#pragma once

#include <memory>
#include <vector>

#include "devices/arrangement.h"

namespace tensorsan {

// A copy of a lowered graph in which the tasks lie in Launches, with a Transfer for each value that changes
// devices, and a Replicate round it all if there are several replicas. `batched` marks the arguments to
// split. Adds the clusters and the copies to `record`.
std::unique_ptr<Graph> FormClusters(const Graph& graph, const Workload& workload,
                                    const Arrangement& arrangement, const std::vector<bool>& batched,
                                    DevicePlacement& record);

}  // namespace tensorsan
