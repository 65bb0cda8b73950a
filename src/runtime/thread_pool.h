#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/fork.h"
#include "runtime/cores.h"
#include "runtime/job_graph.h"

namespace tensorsan {

class Crew;

// Lends its threads to one caller at a time, who counts as one of them. In a forked child it starts new ones.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }

  // The fault flags that the tasks raise end up on the calling thread. If another caller holds the pool, this
  // one works alone.
  void For(int64_t count, kernels::Workers::Task task, std::byte* caller_scratch);

  // Does nothing, and says so, if another caller holds the pool.
  bool TryRun(const Jobs& jobs, std::byte* caller_scratch);

 private:
  Crew& LivingCrew();
  void AbandonCrewIfForked();

  int size_;
  ForkSafeMutex mutex_;
  std::unique_ptr<Crew> crew_;
  std::atomic<uint64_t> generation_ = ForkGeneration();
};

}  // namespace tensorsan
