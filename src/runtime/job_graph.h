#pragma once

#include <cstddef>
#include <vector>

#include "kernels/kernel.h"

namespace tensorsan {

// For each job, the earlier jobs that must end before it starts, in rising order.
using Dependencies = std::vector<std::vector<size_t>>;

// The same edges, as a scheduler follows them.
struct JobGraph {
  explicit JobGraph(const Dependencies& dependencies) : followers(dependencies.size()) {
    for (size_t job = 0; job < dependencies.size(); ++job) {
      for (const size_t earlier : dependencies[job]) followers[earlier].push_back(job);
      awaited.push_back(dependencies[job].size());
      if (dependencies[job].empty()) roots.push_back(job);
    }
  }

  std::vector<std::vector<size_t>> followers;
  std::vector<size_t> awaited;
  std::vector<size_t> roots;
};

// Neither may throw.
struct Jobs {
  const JobGraph& graph;

  // Threads that have no job of their own help with the loops of `workers`. Thread 0 is the caller.
  FunctionRef<void(size_t job, kernels::Workers& workers, int thread)> run;

  // Called now and then on the caller, while it waits for the other threads.
  FunctionRef<void()> while_idle;
};

}  // namespace tensorsan
