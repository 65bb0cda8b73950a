#pragma once

#include <optional>
#include <unordered_set>
#include <vector>

#include "compile/target.h"
#include "runtime/schedule.h"

namespace tensorsan {

// Nodes without control flow, whose shapes all follow from the arguments' shapes and the `steering` values.
struct Stage {
  Values arguments;
  std::vector<const Node*> nodes;  // Constants are not listed.
  Values results;

  // The values that decide a shape, directly or through others. They are computed while binding, so a
  // schedule holds only for the contents that the arguments among them had then.
  std::unordered_set<const Value*> steering;

  std::vector<std::optional<size_t>> twin_sets;  // For each node; see compile/twins.h. It may be empty.
};

// Runs the shape rules on the real sizes, chooses the kernels and plans the arena. Throws what a run would,
// if shapes cannot fit or work on sizes meets a fault.
Schedule Bind(const Stage& stage, const std::vector<Tensor>& arguments, Target& target,
              kernels::Workers& workers, bool grow_caches = false);

}  // namespace tensorsan
