#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "ir/graph.h"

namespace tensorsan {

// The bytes of each, by its address, so that one which several nodes read counts once.
using WeightSizes = std::map<const void*, int64_t>;

int64_t BytesOf(const WeightSizes& weights);

// A node that needs a device. Whatever depends on an open size is estimated.
struct Task {
  struct Input {
    size_t task;
    double bytes;
  };

  const Node* node = nullptr;
  WeightSizes weights;
  int64_t working_bytes = 0;  // Of the values that are alive while it runs.
  double flops = 0;
  std::vector<Input> inputs;  // From earlier tasks.
};

// What placing a lowered graph needs to know of it.
struct Workload {
  enum class Role : uint8_t {
    kDead,
    kWeight,  // A constant, or a conversion of constants. Each place that reads it gets its own.
    kShape,   // It runs on the host.
    kTask,
  };

  // An input's first axis, if it is open, is taken as 1, and any other open axis as `assumed_size`.
  Workload(const Graph& graph, int64_t assumed_size);

  Role RoleOf(const Node& node) const { return roles[node.id()]; }

  std::vector<Role> roles;  // By node id.
  std::vector<Task> tasks;  // In the graph's order.
  int64_t weight_bytes = 0;
  int64_t working_bytes = 0;
};

}  // namespace tensorsan
