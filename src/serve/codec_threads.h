#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tensorsan::serve {

// Reads and writes large bodies, so that they hold up neither the connections nor a model.
class CodecThreads {
 public:
  explicit CodecThreads(int count);
  ~CodecThreads() { Stop(); }

  // A task for few bytes runs at once, on the calling thread. No task may throw.
  void Do(int64_t bytes, std::function<void()> task);

  // Tasks that have not begun, and later ones, never run.
  void Stop();

 private:
  void Work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool stopped_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace tensorsan::serve
