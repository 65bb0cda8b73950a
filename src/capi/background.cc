#include "capi/background.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/error.h"
#include "base/fork.h"
#include "runtime/cores.h"

namespace tensorsan::capi {
namespace {

using Jobs = std::list<std::function<void()>>;

class Queue {
 public:
  void Add(std::function<void()> job) {
    Jobs added;
    added.push_back(std::move(job));
    const std::lock_guard lock(mutex_);
    if (workers_ < most_workers_) AddWorker();
    jobs_.splice(jobs_.end(), added);
  }

  bool is_inherited() const { return generation_ != ForkGeneration(); }

 private:
  void AddWorker() {
    try {
      std::thread([this] { Serve(); }).detach();
      ++workers_;
    } catch (const std::system_error& error) {
      if (workers_ > 0) return;
      throw Error(ErrorKind::kLimit, Format("cannot start a thread: {}", error.what()),
                  "raise the limit on threads, or execute the run on your own");
    }
  }

  void Serve() {
    for (;;) {
      Jobs next;
      {
        const std::lock_guard lock(mutex_);
        if (jobs_.empty()) {
          --workers_;
          return;
        }
        next.splice(next.end(), jobs_, jobs_.begin());
      }
      next.front()();
    }
  }

  const uint64_t generation_ = ForkGeneration();
  const int most_workers_ = std::max(AvailableCores(), 2);
  std::mutex mutex_;
  Jobs jobs_;
  int workers_ = 0;
};

// Never freed, since a worker may still be leaving when the process exits. A forked child has none of the
// workers, and one of them may have held the lock, so it starts a queue of its own.
Queue& TheQueue() {
  static std::atomic<Queue*> current = nullptr;
  Queue* queue = current;
  if (queue != nullptr && !queue->is_inherited()) return *queue;
  auto fresh = std::make_unique<Queue>();
  return current.compare_exchange_strong(queue, fresh.get()) ? *fresh.release() : *queue;
}

}  // namespace

void RunInBackground(std::function<void()> job) { TheQueue().Add(std::move(job)); }

}  // namespace tensorsan::capi
