#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <vector>

#include "tensor/tensor.h"

namespace tensorsan {

// A tensor that may not be there yet. It is settled once, by any thread: with the tensor, with the error that
// kept it from being made, or as cancelled. Copies share their state.
class AsyncValue {
 public:
  AsyncValue();
  explicit AsyncValue(Tensor tensor);

  void Set(Tensor tensor) const;
  void SetError(std::exception_ptr error) const;
  void SetCancelled() const;

  // Calls `waiter` once it is settled: at once, or on the thread that settles it.
  void AndThen(std::function<void()> waiter) const;

  // These need it settled. `Get` throws the error, or a kCancelled one.
  const std::exception_ptr& error() const;
  const Tensor& Get() const;

 private:
  struct State;

  void Settle() const;

  std::shared_ptr<State> state_;
};

using AsyncValues = std::vector<AsyncValue>;

// Null if none of the settled values holds an error.
std::exception_ptr FirstError(const AsyncValues& values);

}  // namespace tensorsan
