#if defined(__x86_64__)

#define HWY_BASELINE_TARGETS HWY_AVX2
#include "kernels/simd/table-inl.h"

namespace tensorsan::kernels {

constinit const Loops kAvx2Loops = HWY_NAMESPACE::kLoops;

}  // namespace tensorsan::kernels

#endif
