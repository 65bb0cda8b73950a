#pragma once

#include <vector>

#include "precision/quantize_plan.h"

namespace tensorsan {

// Where a few channels of an activation dwarf the rest, gives factors that shrink them: the weights of the
// `readers` then grow to make up for it. Empty unless that is expected to remove much of the rounding error.
std::vector<float> SmoothingFactors(const ChannelStatistics& statistics,
                                    const std::vector<const Site*>& readers);

// Fills in a site's codes and scales.
void RoundWeights(Site& site, const QuantizationPlan& plan, kernels::Workers& workers);

}  // namespace tensorsan
