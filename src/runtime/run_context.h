#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/memory.h"
#include "kernels/kernel.h"
#include "runtime/alarms.h"
#include "runtime/profile.h"
#include "runtime/result_pool.h"
#include "runtime/thread_pool.h"

namespace tensorsan {

class SelfCheck;

// What one caller needs to run any schedule. It keeps its memory from run to run.
class RunContext final : public kernels::Workers {
 public:
  explicit RunContext(ThreadPool& pool)
      : addresses(pool.size()), pool_(pool), scratch_(AllocateBytes(kernels::kWorkerScratchBytes)) {}

  int size() const override { return pool_.size(); }
  void For(int64_t count, Task task) override { pool_.For(count, task, scratch_.get()); }
  bool TryRun(const Jobs& jobs) { return pool_.TryRun(jobs, scratch_.get()); }

  // Its contents are lost when it grows.
  std::byte* Arena(size_t bytes) {
    if (bytes > arena_bytes_ || arena_ == nullptr) {
      arena_.reset();
      arena_ = AllocateBytes(bytes);
      arena_bytes_ = bytes;
    }
    return arena_.get();
  }

  // Where a gauge keeps the largest magnitude that it has seen.
  float& Peak(size_t gauge) {
    if (gauge >= peaks.size()) peaks.resize(gauge + 1);
    return peaks[gauge];
  }

  void StopIfAsked() const {
    if (should_stop != nullptr && (*should_stop)())
      throw Error(ErrorKind::kCancelled, "the run was cancelled");
  }

  const std::function<bool()>* should_stop = nullptr;
  std::vector<float> peaks;
  Alarms alarms;
  ResultPool results;
  Profile* profile = nullptr;             // If set, each step adds its time.
  std::shared_ptr<SelfCheck> self_check;  // If set, it runs each schedule. No two contexts may share one.

  std::chrono::steady_clock::time_point started;  // What the profile counts from.
  std::mutex records_mutex;  // Guards the alarms and the profile while steps run side by side.

  bool grow_caches = false;
  std::vector<const std::byte*> given_up;  // The memory of the inputs that a result may take.

  // For each thread, those of its current step's operands and results.
  struct alignas(kAlignment) Addresses {
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
  };
  std::vector<Addresses> addresses;

 private:
  ThreadPool& pool_;
  std::shared_ptr<std::byte> scratch_;
  std::shared_ptr<std::byte> arena_;
  size_t arena_bytes_ = 0;
};

}  // namespace tensorsan
