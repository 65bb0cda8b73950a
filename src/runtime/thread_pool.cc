#include "runtime/thread_pool.h"

#include <algorithm>
#include <tuple>

#include "runtime/crew.h"

namespace tensorsan {
namespace {

// Leaves the crew when it goes out of scope.
using Membership = std::unique_ptr<Crew, decltype([](Crew* crew) { crew->Leave(); })>;

Membership TryJoin(Crew& crew) { return Membership(crew.TryJoin() ? &crew : nullptr); }

}  // namespace

ThreadPool::ThreadPool(int threads) : size_(std::max(threads, 1)), crew_(std::make_unique<Crew>(size_)) {}

ThreadPool::~ThreadPool() { AbandonCrewIfForked(); }

// Its threads are gone, so they cannot be joined, and one may have held its mutex.
void ThreadPool::AbandonCrewIfForked() {
  if (generation_ != ForkGeneration()) std::ignore = crew_.release();
}

Crew& ThreadPool::LivingCrew() {
  if (generation_ == ForkGeneration()) return *crew_;
  const std::lock_guard lock(mutex_);
  AbandonCrewIfForked();
  if (crew_ == nullptr) crew_ = std::make_unique<Crew>(size_);
  generation_ = ForkGeneration();
  return *crew_;
}

void ThreadPool::For(int64_t count, kernels::Workers::Task task, std::byte* caller_scratch) {
  if (const Membership crew = count > 1 && size_ > 1 ? TryJoin(LivingCrew()) : nullptr) {
    return crew->For(0, count, task, caller_scratch);
  }
  for (int64_t index = 0; index < count; ++index) task(index, caller_scratch);
}

bool ThreadPool::TryRun(const Jobs& jobs, std::byte* caller_scratch) {
  const Membership crew = TryJoin(LivingCrew());
  if (crew != nullptr) crew->Run(jobs, caller_scratch);
  return crew != nullptr;
}

}  // namespace tensorsan
