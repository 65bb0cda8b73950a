#include "runtime/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <optional>

#include "base/error.h"
#include "base/float_flags.h"
#include "base/memory.h"

namespace tensorsan {
namespace {

// Longer than the gaps between the steps of a run, since waking a thread takes tens of microseconds.
constexpr auto kSpinTime = std::chrono::microseconds(500);
constexpr int kSpinsPerYield = 256;
constexpr uint64_t kOneFromFront = uint64_t{1} << 32;

void Relax(int spins) {
  // The thread that we wait for may need this very core.
  if (spins % kSpinsPerYield == 0) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

std::optional<int64_t> Claim(std::atomic<uint64_t>& share, bool from_front) {
  uint64_t range = share.load(std::memory_order_relaxed);
  while (true) {
    const auto begin = static_cast<int64_t>(range / kOneFromFront);
    const auto end = static_cast<int64_t>(range % kOneFromFront);
    if (begin >= end) return std::nullopt;
    if (share.compare_exchange_weak(range, from_front ? range + kOneFromFront : range - 1,
                                    std::memory_order_acquire, std::memory_order_relaxed)) {
      return from_front ? begin : end - 1;
    }
  }
}

}  // namespace

int AvailableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

ThreadPool::ThreadPool(int threads) : shares_(std::max(threads, 1)) {
  try {
    for (int self = 1; self < size(); ++self) {
      threads_.emplace_back([this, self, scratch = AllocateBytes(kernels::kWorkerScratchBytes)] {
        Serve(self, scratch.get());
      });
    }
  } catch (const std::exception& error) {
    Stop();
    throw Error(ErrorKind::kLimit, Format("cannot start {} threads: {}", threads, error.what()),
                "ask for fewer threads");
  }
}

ThreadPool::~ThreadPool() { Stop(); }

void ThreadPool::Stop() {
  stopping_ = true;
  Announce();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::For(int64_t count, kernels::Workers::Task task, std::byte* caller_scratch) {
  if (count <= 1 || size() == 1 || count > INT32_MAX || busy_.exchange(true, std::memory_order_acquire)) {
    for (int64_t index = 0; index < count; ++index) task(index, caller_scratch);
    return;
  }
  task_ = &task;
  unfinished_.store(count, std::memory_order_relaxed);
  for (int thread = 0; thread < size(); ++thread) {
    const uint64_t begin = count * thread / size();
    const uint64_t end = count * (thread + 1) / size();
    shares_[thread].range.store(begin * kOneFromFront + end, std::memory_order_release);
  }
  Announce();
  Work(0, caller_scratch);
  for (int spins = 1; unfinished_.load(std::memory_order_acquire) != 0; spins = spins % kSpinsPerYield + 1) {
    Relax(spins);
  }
  if (fault_flags_.load(std::memory_order_relaxed) != 0) RaiseFaultFlags(fault_flags_.exchange(0));
  busy_.store(false, std::memory_order_release);
}

void ThreadPool::Announce() {
  ++loops_;
  if (sleepers_ == 0) return;
  const std::lock_guard lock(mutex_);
  wake_.notify_all();
}

void ThreadPool::Work(int self, std::byte* scratch) {
  for (int offset = 0; offset < size(); ++offset) {
    std::atomic<uint64_t>& share = shares_[(self + offset) % size()].range;
    while (const std::optional<int64_t> index = Claim(share, offset == 0)) {
      (*task_)(*index, scratch);
      if (const int flags = TakeFaultFlags()) fault_flags_.fetch_or(flags, std::memory_order_relaxed);
      unfinished_.fetch_sub(1, std::memory_order_release);
    }
  }
}

void ThreadPool::Serve(int self, std::byte* scratch) {
  TakeFaultFlags();  // A thread inherits those of its maker.
  for (uint64_t seen = loops_; !stopping_; seen = loops_) {
    Work(self, scratch);
    AwaitNextLoop(seen);
  }
}

void ThreadPool::AwaitNextLoop(uint64_t seen) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  for (int spins = 1; loops_.load(std::memory_order_relaxed) == seen; ++spins) {
    Relax(spins);
    if (spins % kSpinsPerYield != 0 || std::chrono::steady_clock::now() < deadline) continue;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, [&] { return loops_ != seen; });
    --sleepers_;
  }
}

}  // namespace tensorsan
