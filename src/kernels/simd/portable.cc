#define HWY_BASELINE_TARGETS HWY_SCALAR
#include "kernels/simd/table-inl.h"

namespace tensorsan::kernels {

constinit const Loops kPortableLoops = HWY_NAMESPACE::kLoops;

}  // namespace tensorsan::kernels
