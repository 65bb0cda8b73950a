#include "runtime/crew.h"

#include <algorithm>
#include <chrono>
#include <functional>

#include "base/error.h"
#include "base/float_flags.h"
#include "base/memory.h"

namespace tensorsan {
namespace {

// Longer than the gaps between the steps of a run, since waking a thread takes tens of microseconds.
constexpr auto kSpinTime = std::chrono::microseconds(500);
constexpr auto kBriefSleep = std::chrono::milliseconds(20);
constexpr uint64_t kSpinsPerYield = 256;
constexpr uint64_t kOneFromFront = uint64_t{1} << 32;

void Relax(uint64_t spins) {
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

// For a few instructions, where sleeping would cost far more than waiting.
class SpinLock {
 public:
  explicit SpinLock(std::atomic<bool>& locked) : locked_(locked) {
    for (uint64_t spins = 1; locked.exchange(true, std::memory_order_acquire); ++spins) Relax(spins);
  }
  SpinLock(const SpinLock&) = delete;
  SpinLock& operator=(const SpinLock&) = delete;
  ~SpinLock() { locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& locked_;
};

}  // namespace

class Crew::Seat final : public kernels::Workers {
 public:
  Seat(Crew& crew, int self, std::byte* scratch) : crew_(crew), self_(self), scratch_(scratch) {}

  int size() const override { return crew_.size(); }
  void For(int64_t count, Task task) override { crew_.For(self_, count, task, scratch_); }

 private:
  Crew& crew_;
  int self_;
  std::byte* scratch_;
};

Crew::Crew(int threads) : loops_(threads) {
  for (Loop& loop : loops_) loop.shares = std::vector<Share>(threads);
  try {
    for (int self = 1; self < threads; ++self) {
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

Crew::~Crew() { Stop(); }

void Crew::Stop() {
  stopping_ = true;
  Announce();
  for (std::thread& thread : threads_) thread.join();
}

void Crew::For(int self, int64_t count, kernels::Workers::Task task, std::byte* scratch) {
  if (count <= 1 || count > INT32_MAX) {
    for (int64_t index = 0; index < count; ++index) task(index, scratch);
    return;
  }
  Loop& loop = loops_[self];
  loop.task = &task;
  loop.unfinished.store(count, std::memory_order_relaxed);
  for (int thread = 0; thread < size(); ++thread) {
    const uint64_t begin = count * thread / size();
    const uint64_t end = count * (thread + 1) / size();
    loop.shares[thread].range.store(begin * kOneFromFront + end, std::memory_order_release);
  }
  Announce();
  WorkOn(loop, self, scratch);
  for (uint64_t spins = 1; loop.unfinished.load(std::memory_order_acquire) != 0; ++spins) Relax(spins);
  if (loop.fault_flags.load(std::memory_order_relaxed) != 0) RaiseFaultFlags(loop.fault_flags.exchange(0));
}

bool Crew::WorkOn(Loop& loop, int self, std::byte* scratch) const {
  bool worked = false;
  for (int offset = 0; offset < size(); ++offset) {
    std::atomic<uint64_t>& share = loop.shares[(self + offset) % size()].range;
    while (const std::optional<int64_t> index = Claim(share, offset == 0)) {
      (*loop.task)(*index, scratch);
      if (const int flags = TakeFaultFlags()) loop.fault_flags.fetch_or(flags, std::memory_order_relaxed);
      loop.unfinished.fetch_sub(1, std::memory_order_release);
      worked = true;
    }
  }
  return worked;
}

void Crew::Run(const Jobs& jobs, std::byte* scratch) {
  jobs_ = &jobs;
  awaited_ = jobs.graph.awaited;
  {
    const SpinLock lock(ready_locked_);
    ready_.reserve(awaited_.size());
  }
  jobs_left_ = awaited_.size();
  const std::vector<size_t>& roots = jobs.graph.roots;
  for (size_t i = 1; i < roots.size(); ++i) PushReady(roots[i]);
  if (!roots.empty()) RunChain(roots[0], 0, scratch);
  for (uint64_t seen = news_; jobs_left_ != 0; seen = news_) {
    if (FindWork(0, scratch)) continue;
    jobs.while_idle();
    AwaitNews(seen, true);
  }
}

bool Crew::FindWork(int self, std::byte* scratch) {
  if (const std::optional<size_t> job = PopReady()) {
    RunChain(*job, self, scratch);
    return true;
  }
  // Outside a graph of jobs, only the caller opens loops.
  if (jobs_left_.load(std::memory_order_relaxed) == 0) return WorkOn(loops_[0], self, scratch);
  return std::ranges::any_of(loops_, [&](Loop& loop) {
    return loop.unfinished.load(std::memory_order_relaxed) != 0 && WorkOn(loop, self, scratch);
  });
}

void Crew::RunChain(size_t first, int self, std::byte* scratch) {
  Seat seat(*this, self, scratch);
  size_t done = 0;
  for (std::optional<size_t> next = first; next; ++done) {
    const size_t job = *std::exchange(next, std::nullopt);
    jobs_->run(job, seat, self);
    for (const size_t follower : jobs_->graph.followers[job]) {
      if (std::atomic_ref(awaited_[follower]).fetch_sub(1, std::memory_order_acq_rel) != 1) continue;
      if (next) {
        PushReady(follower);
      } else {
        next = follower;
      }
    }
  }
  if (jobs_left_.fetch_sub(done) == done && self != 0) Announce();
}

void Crew::PushReady(size_t job) {
  {
    const SpinLock lock(ready_locked_);
    ready_.push_back(job);
    std::ranges::push_heap(ready_, std::greater());
    ready_count_.store(ready_.size(), std::memory_order_relaxed);
  }
  Announce();
}

std::optional<size_t> Crew::PopReady() {
  if (ready_count_.load(std::memory_order_relaxed) == 0) return std::nullopt;
  const SpinLock lock(ready_locked_);
  if (ready_.empty()) return std::nullopt;
  std::ranges::pop_heap(ready_, std::greater());
  const size_t job = ready_.back();
  ready_.pop_back();
  ready_count_.store(ready_.size(), std::memory_order_relaxed);
  return job;
}

void Crew::Serve(int self, std::byte* scratch) {
  TakeFaultFlags();  // A thread inherits those of its maker.
  for (uint64_t seen = news_; !stopping_; seen = news_) {
    if (!FindWork(self, scratch)) AwaitNews(seen, false);
  }
}

void Crew::Announce() {
  ++news_;
  if (sleepers_ == 0) return;
  const std::lock_guard lock(mutex_);
  wake_.notify_all();
}

void Crew::AwaitNews(uint64_t seen, bool briefly) {
  const auto has_news = [&] { return news_ != seen; };
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  for (uint64_t spins = 1; !has_news(); ++spins) {
    Relax(spins);
    if (spins % kSpinsPerYield != 0 || std::chrono::steady_clock::now() < deadline) continue;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (briefly) {
      wake_.wait_for(lock, kBriefSleep, has_news);
    } else {
      wake_.wait(lock, has_news);
    }
    --sleepers_;
    return;
  }
}

}  // namespace tensorsan
