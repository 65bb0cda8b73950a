#pragma once

#include <vector>

#include "ir/model.h"
#include "sanitize/ledger.h"
#include "sanitize/outcome.h"

namespace tensorsan {

// A model whose 16-bit floats have become float32, with a RoundTo wherever a value would have been stored in
// 16 bits: at the inputs, the weights and each node's results. Its outputs are float32 too.
struct Simulation {
  Model model;
  std::vector<Headroom>
      gauges;  // By RoundTo::gauge. A weight's peak is known already, and the others are zero.
  std::vector<PlacedFinding> clamps;  // A note for each constant that was clamped.
};

// Weights that are cast to a wider type before any use do not count.
bool HasNarrowFloats(const Model& model);

// With `as` a 16-bit type, each float32 has that type. With kUnknown, each value has its declared type, and
// with kF32 nothing is rounded at all.
Simulation Simulate(const Model& model, ElementType as, bool clamp);

}  // namespace tensorsan
