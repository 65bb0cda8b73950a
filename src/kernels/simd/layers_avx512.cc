#if defined(__x86_64__)

#define HWY_BASELINE_TARGETS HWY_AVX3
#include "kernels/simd/layer_table-inl.h"

namespace tensorsan::kernels::HWY_NAMESPACE {

constinit const LayerLoops kLayerLoops = MakeLayerLoops();

}  // namespace tensorsan::kernels::HWY_NAMESPACE

#endif
