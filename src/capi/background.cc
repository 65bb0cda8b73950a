#include "capi/background.h"

#include <pthread.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/error.h"
#include "runtime/thread_pool.h"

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

  const int most_workers_ = std::max(AvailableCores(), 2);
  std::mutex mutex_;
  Jobs jobs_;
  int workers_ = 0;
};

// Never freed, since a worker may still be leaving when the process exits. A forked child has none of the
// workers, and one of them may have held the lock, so it starts a queue of its own.
Queue*& TheQueue() {
  static Queue* queue = [] {
    pthread_atfork(nullptr, nullptr, [] { TheQueue() = new Queue; });
    return new Queue;
  }();
  return queue;
}

}  // namespace

void RunInBackground(std::function<void()> job) { TheQueue()->Add(std::move(job)); }

}  // namespace tensorsan::capi
