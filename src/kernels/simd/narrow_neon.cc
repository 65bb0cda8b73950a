#if defined(__aarch64__)

#define HWY_BASELINE_TARGETS HWY_NEON
#include "kernels/simd/narrow-inl.h"

namespace tensorsan::kernels {

constinit const NarrowLoopsByType kNeonNarrowLoops = HWY_NAMESPACE::kNarrowLoops;

}  // namespace tensorsan::kernels

#endif
