#pragma once

#include <cstdint>
#include <mutex>

namespace tensorsan {

// Differs between a process and each child that it forks. A child has none of its parent's other threads.
uint64_t ForkGeneration();

// `fork` waits until no thread holds one, so a child never inherits it locked. Its holder may not call code
// of the user's, which could be waiting for the thread that forks.
class ForkSafeMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

}  // namespace tensorsan
