#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "runtime/job_graph.h"

namespace tensorsan {

// The threads of a pool. One caller at a time joins them, as thread 0.
class Crew {
 public:
  explicit Crew(int threads);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  bool TryJoin() { return !busy_.exchange(true, std::memory_order_acquire); }
  void Leave() { busy_.store(false, std::memory_order_release); }

  // Each thread owns a share of the tasks, takes them from the front, and then steals from the back of the
  // others' shares. The fault flags that the tasks raise end up on thread `self`.
  void For(int self, int64_t count, kernels::Workers::Task task, std::byte* scratch);

  // A thread goes on with the first job that its last one made ready, while the data is in its cache. Other
  // ready jobs start in their order.
  void Run(const Jobs& jobs, std::byte* scratch);

 private:
  class Seat;

  // The first task in the high half and the end in the low half, so that one exchange claims a task.
  struct alignas(64) Share {
    std::atomic<uint64_t> range = 0;
  };

  struct alignas(64) Loop {
    std::vector<Share> shares;
    const kernels::Workers::Task* task = nullptr;  // Read only after a task is claimed.
    alignas(64) std::atomic<int64_t> unfinished = 0;
    std::atomic<int> fault_flags = 0;
  };

  int size() const { return static_cast<int>(loops_.size()); }
  void Serve(int self, std::byte* scratch);
  bool WorkOn(Loop& loop, int self, std::byte* scratch) const;
  bool FindWork(int self, std::byte* scratch);
  void RunChain(size_t first, int self, std::byte* scratch);
  void PushReady(size_t job);
  std::optional<size_t> PopReady();
  void AwaitNews(uint64_t seen, bool briefly);
  void Announce();
  void Stop();

  std::vector<Loop> loops_;  // One for each thread.

  const Jobs* jobs_ = nullptr;  // Read only after a job is claimed.
  std::vector<size_t> awaited_;
  alignas(64) std::atomic<size_t> jobs_left_ = 0;
  alignas(64) std::atomic<size_t> ready_count_ = 0;
  std::atomic<bool> ready_locked_ = false;
  std::vector<size_t> ready_;  // A heap, with the earliest job on top.

  alignas(64) std::atomic<uint64_t> news_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<bool> busy_ = false;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> threads_;
};

}  // namespace tensorsan
