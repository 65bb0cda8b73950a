#if defined(__x86_64__)

#define HWY_BASELINE_TARGETS HWY_AVX2
#include "kernels/simd/narrow-inl.h"

namespace tensorsan::kernels {

constinit const NarrowLoopsByType kAvx2NarrowLoops = HWY_NAMESPACE::kNarrowLoops;

}  // namespace tensorsan::kernels

#endif
