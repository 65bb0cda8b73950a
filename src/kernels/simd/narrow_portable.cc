#define HWY_BASELINE_TARGETS HWY_SCALAR
#include "kernels/simd/narrow-inl.h"

namespace tensorsan::kernels {

constinit const NarrowLoopsByType kPortableNarrowLoops = HWY_NAMESPACE::kNarrowLoops;

}  // namespace tensorsan::kernels
