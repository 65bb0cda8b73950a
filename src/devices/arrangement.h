#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "devices/assignment.h"
#include "passes/rows.h"

namespace tensorsan {

// How a model is spread over devices.
struct Arrangement {
  std::vector<std::vector<int64_t>> replicas;  // For each, the device in each place of the assignment.
  Assignment assignment;
  bool splits_batch = false;
};

struct Offer {
  int64_t device = 0;
  Capacity capacity;
};

// Adds its reasons, and the verdicts on the whole model, to `record`, which lists all the devices. Throws a
// kLimit error if the model fits nowhere. The runs of a model with state take turns, so it gets one replica.
Arrangement Arrange(const Workload& workload, const Rows& rows, bool has_state,
                    const std::vector<Offer>& offers, DevicePlacement& record);

}  // namespace tensorsan
