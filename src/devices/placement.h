#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "devices/device_spec.h"

namespace tensorsan {

// How well a device suits a node, or a whole model. Each term is from 0 to 1.
struct DeviceScore {
  double soon = 0;  // 1 on the device that would finish it first.
  double near = 0;  // The share of its operands' bytes that are there already.
  double room = 0;  // The share of the budget that it would leave.

  double total() const { return 4 * soon + 2 * near + room; }
};

struct DeviceVerdict {
  std::string refusal;  // Why the filter drops the device. If it is empty, there is a score.
  DeviceScore score;
};

// Where a model runs, and why. A place is a position in each replica's list of devices.
struct DevicePlacement {
  struct Use {
    DeviceSpec spec;
    int64_t weight_bytes = 0;
    int64_t working_bytes = 0;  // An estimate.
  };

  struct Cluster {
    size_t place = 0;
    int64_t nodes = 0;
    std::string first;  // Its first and last node, in the user's names.
    std::string last;
    std::vector<DeviceVerdict> verdicts;  // By place, for its first node. None where there was no choice.
  };

  struct Copy {
    std::string value;
    std::string type;
    size_t from = 0;  // Places.
    size_t to = 0;
  };

  std::vector<Use> devices;
  std::vector<DeviceVerdict> whole;            // By device, for the whole model.
  std::vector<std::string> reasons;            // What was found, tried and rolled back, in order.
  std::vector<std::vector<int64_t>> replicas;  // The devices of each.
  std::vector<std::string> split_inputs;
  std::vector<Cluster> clusters;
  std::vector<Copy> copies;
  int64_t shape_nodes = 0;  // They run on the host.
};

}  // namespace tensorsan
