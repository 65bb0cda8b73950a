#include "devices/async_value.h"

#include <mutex>
#include <utility>

namespace tensorsan {

struct AsyncValue::State {
  Tensor tensor;
  std::exception_ptr error;
  bool cancelled = false;

  std::mutex mutex;  // Of the members below.
  bool settled = false;
  std::vector<std::function<void()>> waiters;
};

AsyncValue::AsyncValue() : state_(std::make_shared<State>()) {}

AsyncValue::AsyncValue(Tensor tensor) : AsyncValue() { Set(std::move(tensor)); }

void AsyncValue::Set(Tensor tensor) const {
  state_->tensor = std::move(tensor);
  Settle();
}

void AsyncValue::SetError(std::exception_ptr error) const {
  state_->error = std::move(error);
  Settle();
}

void AsyncValue::SetCancelled() const {
  state_->cancelled = true;
  Settle();
}

void AsyncValue::Settle() const {
  std::unique_lock lock(state_->mutex);
  Expect(!std::exchange(state_->settled, true), "an asynchronous value is settled twice");
  const std::vector<std::function<void()>> waiters = std::exchange(state_->waiters, {});
  lock.unlock();
  for (const auto& waiter : waiters) waiter();
}

void AsyncValue::AndThen(std::function<void()> waiter) const {
  std::unique_lock lock(state_->mutex);
  if (!state_->settled) return state_->waiters.push_back(std::move(waiter));
  lock.unlock();
  waiter();
}

const std::exception_ptr& AsyncValue::error() const { return state_->error; }

const Tensor& AsyncValue::Get() const {
  if (state_->error) std::rethrow_exception(state_->error);
  if (state_->cancelled) throw Error(ErrorKind::kCancelled, "the run was cancelled");
  return state_->tensor;
}

std::exception_ptr FirstError(const AsyncValues& values) {
  for (const AsyncValue& value : values) {
    if (value.error()) return value.error();
  }
  return nullptr;
}

}  // namespace tensorsan
