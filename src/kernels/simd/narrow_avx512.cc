#if defined(__x86_64__)

#define HWY_BASELINE_TARGETS HWY_AVX3
#include "kernels/simd/narrow-inl.h"

namespace tensorsan::kernels {

constinit const NarrowLoopsByType kAvx512NarrowLoops = HWY_NAMESPACE::kNarrowLoops;

}  // namespace tensorsan::kernels

#endif
