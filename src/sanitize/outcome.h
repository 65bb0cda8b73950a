#pragma once

#include <optional>
#include <vector>

#include "sanitize/finding.h"
#include "tensor/tensor.h"

namespace tensorsan {

struct CheckOptions {
  // A range fault that leaves the outputs finite is an error if it moves one by this share of its largest
  // value.
  double tolerance = 0.01;

  // kF16 or kBF16: run a float32 model as if it had that type. A model with 16-bit floats keeps its own
  // types.
  ElementType as = ElementType::kUnknown;
  bool clamp = true;  // With `as`, a constant beyond the range becomes the largest value, or else infinite.

  // For a long-lived session: an alarm that proved harmless is diagnosed again only now and then.
  bool mute = false;

  bool backward = false;  // Check the gradient too: see docs/backward.md.

  // Start from the variables' first values, and leave the session's alone, so that the inputs tell the whole
  // case.
  bool afresh = false;
};

// How near a node, a weight or an input comes to the end of its 16-bit type.
struct Headroom {
  OriginPtr origin;
  ElementType type = ElementType::kF16;
  double peak = 0;  // The largest finite magnitude, before rounding. Values that were clamped do not count.

  double factor() const { return LargestFinite(type) / peak; }  // Below 1, it overflows.
};

// The powers of two by which a loss may be multiplied, so that its gradient survives float16.
struct LossScales {
  int least = 0;  // An exponent. If it is above `most`, no scale will do.
  int most = 0;
  OriginPtr limit;        // The node whose gradient overflows at the next scale.
  bool stand_in = false;  // The model has no scalar output, so the loss is one of ours.

  bool empty() const { return least > most; }
};

struct Outcome {
  std::vector<Tensor> outputs;     // Empty if a fault stopped the run. With `as`, those of the narrow run.
  std::vector<Finding> findings;   // Errors, then notes, each in the graph's order.
  std::vector<Headroom> headroom;  // In the graph's order. Empty unless some float is 16 bits wide.
  bool diagnosed = false;  // Whether the screen tripped, so that the model ran again on the exact plan.
  std::optional<LossScales> loss_scales;
  uint64_t run = 0;  // Its number in the session, which decides what the random operators draw.
};

}  // namespace tensorsan
