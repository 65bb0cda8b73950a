#if defined(__x86_64__)

#define HWY_BASELINE_TARGETS HWY_AVX3
#include "kernels/simd/table-inl.h"

namespace tensorsan::kernels {

constinit const Loops kAvx512Loops = HWY_NAMESPACE::kLoops;

}  // namespace tensorsan::kernels

#endif
