#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

#include "base/float_environment.h"

namespace tensorsan::python {

namespace nb = nanobind;

// A stay outside the interpreter: without its lock, and in a floating-point environment of our own, since
// PyTorch may have set flush-to-zero and NumPy reads the flags.
class Excursion {
 public:
  Excursion();
  Excursion(const Excursion&) = delete;
  Excursion& operator=(const Excursion&) = delete;
  ~Excursion();

  // Runs Python's signal handlers now and then, and throws what they raise, such as KeyboardInterrupt.
  // Between those times it only reads a clock.
  void HeedSignals();

 private:
  void Return() noexcept;

  DefaultFloatEnvironment environment_;
  PyThreadState* thread_;
  int64_t next_look_ms_ = 0;
};

}  // namespace tensorsan::python
