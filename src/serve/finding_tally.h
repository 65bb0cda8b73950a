#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "serve/services.h"

namespace tensorsan::serve {

// Counts one model's findings by node. The first request that shows an error is logged and saved.
class FindingTally {
 public:
  static constexpr size_t kMostFaults = 1000;

  FindingTally(std::string model, std::string version, std::shared_ptr<const Session> session,
               const Services& services);

  void Add(const std::vector<Finding>& findings, const std::vector<Tensor>& inputs);

 private:
  const std::string model_;
  const std::string version_;
  const std::shared_ptr<const Session> session_;
  const Services& services_;
  std::mutex mutex_;
  std::map<std::string, bool> is_saved_;  // By the fault's labels.
};

}  // namespace tensorsan::serve
