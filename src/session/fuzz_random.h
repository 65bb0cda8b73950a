#pragma once

#include <cstdint>
#include <iterator>
#include <random>

namespace tensorsan {

// The standard fixes the engine's numbers, but not those of its distributions.
class FuzzRandom {
 public:
  explicit FuzzRandom(uint64_t seed) : engine_(seed) {}

  int64_t Below(int64_t end) {
    return static_cast<int64_t>(engine_() % static_cast<uint64_t>(end));
  }  // end > 0.
  bool OneIn(int64_t count) { return Below(count) == 0; }
  double Fraction() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }  // From 0, and below 1.

  template <typename Items>
  auto Among(const Items& items) {
    return items[Below(std::ssize(items))];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace tensorsan
