#define HWY_BASELINE_TARGETS HWY_SCALAR
#include "kernels/simd/integer-inl.h"

namespace tensorsan::kernels {

constinit const IntegerLoops kPortableIntegerLoops = HWY_NAMESPACE::kIntegerLoops;

}  // namespace tensorsan::kernels
