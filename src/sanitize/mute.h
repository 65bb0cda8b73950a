#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <set>

#include "base/fork.h"
#include "runtime/alarms.h"

namespace tensorsan {

// Why the screen tripped, where the outputs look sound.
struct Suspicion {
  std::set<Alarm> alarms;
  bool stored_nan = false;
  bool undeclared_shape = false;
  double distance = 0;  // Of a 16-bit run from a float32 one, where that is enough to worry.

  explicit operator bool() const { return !alarms.empty() || stored_nan || undeclared_shape || distance > 0; }
};

// Remembers the suspicions that a diagnosis has cleared.
class Mute {
 public:
  static constexpr int64_t kRunsPerSample = 1000;

  // Whether this run may go undiagnosed.
  bool Covers(const Suspicion& suspicion) {
    const std::lock_guard lock(mutex_);
    return std::ranges::includes(cleared_.alarms, suspicion.alarms) &&
           suspicion.stored_nan <= cleared_.stored_nan &&
           suspicion.undeclared_shape <= cleared_.undeclared_shape &&
           suspicion.distance <= 2 * cleared_.distance && ++muted_runs_ % kRunsPerSample != 0;
  }

  // One harmful run ends all trust.
  void Learn(const Suspicion& suspicion, bool harmful) {
    const std::lock_guard lock(mutex_);
    if (harmful) {
      cleared_ = {};
      return;
    }
    cleared_.alarms.insert(suspicion.alarms.begin(), suspicion.alarms.end());
    cleared_.stored_nan |= suspicion.stored_nan;
    cleared_.undeclared_shape |= suspicion.undeclared_shape;
    cleared_.distance = std::max(cleared_.distance, suspicion.distance);
  }

 private:
  ForkSafeMutex mutex_;
  Suspicion cleared_;
  int64_t muted_runs_ = 0;
};

}  // namespace tensorsan
