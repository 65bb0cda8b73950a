#if defined(__x86_64__)

#define HWY_BASELINE_TARGETS HWY_AVX3
#include "kernels/simd/integer-inl.h"

namespace tensorsan::kernels {

constinit const IntegerLoops kAvx512IntegerLoops = HWY_NAMESPACE::kIntegerLoops;

}  // namespace tensorsan::kernels

#endif
