#pragma once

#include <cfenv>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tensorsan {

// The CPU's sticky floating-point flags that mark the birth of a NaN or an infinity, on this thread.
inline constexpr int kFaultFlags = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW;

// Returns the fault flags raised since the last call, and clears them.
inline int TakeFaultFlags() {
  asm volatile("" ::: "memory");
#if defined(__x86_64__)
  // <cfenv> would also visit the x87 unit, which is slow and which we never use.
  const unsigned status = _mm_getcsr();
  const int flags = static_cast<int>(status) & kFaultFlags;
  if (flags != 0) _mm_setcsr(status & ~static_cast<unsigned>(kFaultFlags));
#else
  const int flags = std::fetestexcept(kFaultFlags);
  if (flags != 0) std::feclearexcept(kFaultFlags);
#endif
  return flags;
}

// For faults that another thread met, or that arise in software, such as rounding to float16.
inline void RaiseFaultFlags(int flags) {
#if defined(__x86_64__)
  _mm_setcsr(_mm_getcsr() | static_cast<unsigned>(flags));
#else
  std::feraiseexcept(flags);
#endif
}

// Returns the fault flags that `work` raises, and leaves the thread's flags as they were.
template <typename Work>
int FaultFlagsOf(Work&& work) {
  const int earlier_flags = TakeFaultFlags();
  work();
  const int flags = TakeFaultFlags();
  RaiseFaultFlags(earlier_flags);
  return flags;
}

}  // namespace tensorsan
