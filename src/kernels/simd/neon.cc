#if defined(__aarch64__)

#define HWY_BASELINE_TARGETS HWY_NEON
#include "kernels/simd/table-inl.h"

namespace tensorsan::kernels {

constinit const Loops kNeonLoops = HWY_NAMESPACE::kLoops;

}  // namespace tensorsan::kernels

#endif
