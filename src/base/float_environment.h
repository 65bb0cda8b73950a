#pragma once

#include <cfenv>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tensorsan {

// While it lives, this thread rounds to nearest, keeps subnormals and traps nothing, and its flags start
// clear. Then the host's modes and flags return. Threads that are started meanwhile inherit the default.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

#if defined(__x86_64__)
  // Writing the register is slow, and the flags for inexact and tiny results, which we never read, are nearly
  // always set.
  DefaultFloatEnvironment() : saved_(_mm_getcsr()) {
    const unsigned wanted =
        _MM_MASK_MASK | (saved_ & (_MM_EXCEPT_INEXACT | _MM_EXCEPT_UNDERFLOW | _MM_EXCEPT_DENORM));
    if (saved_ != wanted) _mm_setcsr(wanted);
  }
  ~DefaultFloatEnvironment() {
    if (_mm_getcsr() != saved_) _mm_setcsr(saved_);
  }

 private:
  unsigned saved_;
#else
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

}  // namespace tensorsan
