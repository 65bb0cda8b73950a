#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace tensorsan {

struct StepTime {
  std::string kernel;  // "reference" where the operator has no tuned kernel.
  std::string op;
  Provenance origins;
  double flops = 0;
  double seconds = 0;
};

// The steps of one run, in order.
using Profile = std::vector<StepTime>;

// Adds the time until its destruction to the profile, if there is one.
class StepTimer {
 public:
  StepTimer(Profile* profile, const Node& node, std::string_view kernel, double flops) : profile_(profile) {
    if (profile != nullptr) Start(node, kernel, flops);
  }
  StepTimer(const StepTimer&) = delete;
  StepTimer& operator=(const StepTimer&) = delete;
  ~StepTimer() {
    if (profile_ != nullptr)
      profile_->back().seconds = std::chrono::duration<double>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;

  void Start(const Node& node, std::string_view kernel, double flops);

  Profile* profile_;
  Clock::time_point start_;
};

}  // namespace tensorsan
