#if defined(__aarch64__)

#define HWY_BASELINE_TARGETS HWY_NEON
#include "kernels/simd/integer-inl.h"

namespace tensorsan::kernels {

constinit const IntegerLoops kNeonIntegerLoops = HWY_NAMESPACE::kIntegerLoops;

}  // namespace tensorsan::kernels

#endif
