#pragma once

#include <optional>
#include <vector>

#include "session/backward_model.h"

namespace tensorsan {

struct ScaledBackward {
  std::optional<LossScales> scales;  // Absent if the gradient is not finite at any scale.
  std::vector<Finding> findings;     // Of the backward model: those that no scale avoids.
};

// Runs the backward model in float16 at several scales of the seeds. Gives nothing if no gradient is stored
// in that type.
std::optional<ScaledBackward> SearchLossScales(BackwardModel& backward, const std::vector<Tensor>& inputs,
                                               const std::vector<Tensor>& seeds, const CheckOptions& options,
                                               RunContext& context);

}  // namespace tensorsan
