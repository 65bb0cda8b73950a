#include "base/fork.h"

#include <pthread.h>

#include <atomic>
#include <thread>

namespace tensorsan {
namespace {

std::atomic<uint64_t> generation = 0;
std::atomic<int> forks_under_way = 0;
std::atomic<int> holding_threads = 0;
thread_local int locks_held = 0;

void BeforeFork() {
  ++forks_under_way;
  while (holding_threads != 0) std::this_thread::yield();
}

void InParent() { --forks_under_way; }

void InChild() {
  ++generation;
  forks_under_way = 0;
  holding_threads = 0;
}

[[maybe_unused]] const int kRegistered = pthread_atfork(BeforeFork, InParent, InChild);

}  // namespace

uint64_t ForkGeneration() { return generation.load(std::memory_order_relaxed); }

void ForkSafeMutex::lock() {
  if (locks_held++ == 0) {
    for (++holding_threads; forks_under_way != 0; ++holding_threads) {
      --holding_threads;
      while (forks_under_way != 0) std::this_thread::yield();
    }
  }
  mutex_.lock();
}

void ForkSafeMutex::unlock() {
  mutex_.unlock();
  if (--locks_held == 0) --holding_threads;
}

}  // namespace tensorsan
