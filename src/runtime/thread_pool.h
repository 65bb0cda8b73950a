#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels/kernel.h"

namespace tensorsan {

// The cores that this process may run on.
int AvailableCores();

// Runs one parallel loop at a time. Each thread owns a share of the tasks, takes them from the front, and
// then steals from the back of the others' shares. The caller is one of the threads.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }

  // The fault flags that the tasks raise end up on the calling thread. If another caller holds the pool, this
  // one works alone.
  void For(int64_t count, kernels::Workers::Task task, std::byte* caller_scratch);

 private:
  // The first task in the high half and the end in the low half, so that one exchange claims a task.
  struct alignas(64) Share {
    std::atomic<uint64_t> range = 0;
  };

  void Serve(int self, std::byte* scratch);
  void Work(int self, std::byte* scratch);
  void AwaitNextLoop(uint64_t seen);
  void Announce();
  void Stop();

  std::vector<Share> shares_;
  const kernels::Workers::Task* task_ = nullptr;  // Read only after a task is claimed.
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  std::atomic<int> fault_flags_ = 0;
  alignas(64) std::atomic<uint64_t> loops_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<bool> busy_ = false;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> threads_;
};

}  // namespace tensorsan
