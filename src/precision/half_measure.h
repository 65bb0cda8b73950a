#pragma once

#include <cstdint>
#include <vector>

#include "compile/exact_plan.h"
#include "precision/half_flow.h"

namespace tensorsan {

// What a float32 value has held.
struct Magnitudes {
  float peak = 0;  // The largest that is finite.
  int64_t count = 0;
  int64_t tiny = 0;       // The elements that float16 would change by more than 2%.
  bool is_switch = true;  // All are 0, 1 or -1.

  void Add(const Tensor& tensor);
  double tiny_share() const { return count > 0 ? static_cast<double>(tiny) / static_cast<double>(count) : 0; }
};

struct Measurements {
  std::vector<Magnitudes> floats;
  std::vector<int64_t> visits;  // Of each site that is a node.

  // Constants are measured at once, since a run may not reach them.
  explicit Measurements(const FloatFlow& flow);

  void AddRun(const Model& model, const FloatFlow& flow, const std::vector<Tensor>& inputs, ExactPlan& plan,
              RunContext& context);
};

}  // namespace tensorsan
