#pragma once

#include <set>
#include <utility>

#include "base/float_flags.h"
#include "ir/graph.h"

namespace tensorsan {

// A step, and the fault flags that it raised. Work that was done before the run has no step.
using Alarm = std::pair<const Node*, int>;

// Takes the fault flags after each step, and so learns which step raised them.
class Alarms {
 public:
  void Listen(const Node* step) {
    if (const int flags = TakeFaultFlags()) Add(step, flags);
  }
  void Add(const Node* step, int flags) {
    if (flags != 0) heard_.emplace(step, flags);
  }

  // Since the last call.
  std::set<Alarm> Take() { return std::exchange(heard_, {}); }
  int TakeFlags() {
    int flags = 0;
    for (const Alarm& alarm : Take()) flags |= alarm.second;
    return flags;
  }

 private:
  std::set<Alarm> heard_;
};

}  // namespace tensorsan
