#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "base/memory.h"
#include "kernels/kernel.h"
#include "runtime/alarms.h"
#include "runtime/profile.h"
#include "runtime/thread_pool.h"

namespace tensorsan {

class SelfCheck;

// What one caller needs to run any schedule. It keeps its memory from run to run.
class RunContext final : public kernels::Workers {
 public:
  explicit RunContext(ThreadPool& pool)
      : pool_(pool), scratch_(AllocateBytes(kernels::kWorkerScratchBytes)) {}

  int size() const override { return pool_.size(); }
  void For(int64_t count, Task task) override { pool_.For(count, task, scratch_.get()); }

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

  std::vector<float> peaks;
  Alarms alarms;
  Profile* profile = nullptr;             // If set, each step adds its time.
  std::shared_ptr<SelfCheck> self_check;  // If set, it runs each schedule. No two contexts may share one.

  // The addresses of the current step's operands and results.
  std::vector<const void*> inputs;
  std::vector<void*> outputs;

 private:
  ThreadPool& pool_;
  std::shared_ptr<std::byte> scratch_;
  std::shared_ptr<std::byte> arena_;
  size_t arena_bytes_ = 0;
};

}  // namespace tensorsan
