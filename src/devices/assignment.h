#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "devices/placement.h"
#include "devices/workload.h"

namespace tensorsan {

// What a task can count on in one place: the least that any replica's device has there.
struct Capacity {
  int threads = 1;
  int64_t budget = 0;
  int64_t free_bytes = 0;
};

// A place for each task.
struct Assignment {
  struct Load {
    int64_t weight_bytes = 0;
    int64_t working_bytes = 0;
  };

  std::string obstacle;  // Names the task that fits nowhere. Unless it is empty, nothing else is set.
  std::vector<size_t> places;
  std::vector<std::vector<DeviceVerdict>> verdicts;  // By task, and then by place.
  std::vector<Load> loads;                           // By place.
  double seconds = 0;                                // An estimate of one run.
};

// Takes the tasks in order: filters the places, scores those that are left, and reserves on the best. Weights
// may take only `fill` of what is free in a place.
Assignment AssignByScore(const Workload& workload, const std::vector<Capacity>& places, double fill = 1);

// For budgets that are tight: the largest weights go first, each to the fullest place that can hold it.
Assignment AssignLargestFirst(const Workload& workload, const std::vector<Capacity>& places);

// The filter and the score for all tasks together.
std::vector<DeviceVerdict> JudgeWhole(const Workload& workload, const std::vector<Capacity>& places);

// The place with the highest score, and the first of equals. The count of places if the filter dropped all.
size_t BestOf(const std::vector<DeviceVerdict>& verdicts);

}  // namespace tensorsan
