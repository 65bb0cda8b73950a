#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "serve/batching.h"
#include "serve/http_server.h"
#include "serve/infer_request.h"

namespace tensorsan::serve {

// An inference request on its way through a model.
struct Job {
  InferRequest request;
  int64_t rows = 0;  // Zero if it runs alone.
  Clock::time_point arrived;
  Clock::duration patience{};
  MemoryBudget::Claim claim;
  Reply reply;
};

using JobPtr = std::shared_ptr<Job>;

// The requests that wait for one model. Many threads may use it at once.
class RequestQueue {
 public:
  RequestQueue(const Batching& batching, size_t capacity, Clock::duration delay)
      : batching_(batching), capacity_(capacity), delay_(delay) {}

  size_t capacity() const { return capacity_; }
  size_t size() const;

  // False if it is full.
  bool Push(JobPtr job);

  // Waits for the oldest job, and takes with it those that can share its run. Empty once the queue is closed.
  std::vector<JobPtr> Take();

  void EndDelays();
  void Close();

 private:
  // Their positions, and whether they fill a batch.
  std::pair<std::vector<size_t>, bool> ChooseBatch() const;

  const Batching& batching_;
  const size_t capacity_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Clock::duration delay_;  // How long a batch that has room waits for more.
  std::deque<JobPtr> jobs_;
  bool closed_ = false;
};

}  // namespace tensorsan::serve
