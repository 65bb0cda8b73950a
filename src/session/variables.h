#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "base/fork.h"
#include "ir/model.h"

namespace tensorsan {

// What a session keeps from one run to the next: the outputs that feed inputs.
class Variables {
 public:
  using Turn = std::unique_lock<std::mutex>;

  explicit Variables(const Model& model);

  // Fills in the state that the caller leaves out. Other runs wait until the turn ends.
  Turn Lend(std::vector<Tensor>& inputs);

  // During a turn. A run that stopped has no outputs, and changes nothing.
  void Keep(const std::vector<Tensor>& outputs);

 private:
  struct Slot {
    size_t input;
    size_t output;
    Tensor value;  // Absent before the first run, which takes the input's default.
  };

  std::mutex& Turns();

  ForkSafeMutex mutex_;  // Of the members below. A turn cannot use it, since a run may call the user's code.
  std::vector<Slot> slots_;
  std::deque<std::mutex> turns_;  // A child process may inherit one that is held, so it adds its own.
  uint64_t generation_ = 0;
};

}  // namespace tensorsan
