#pragma once

#include <cstddef>
#include <vector>

namespace tensorsan {

// A block that is needed from the start of one step to the end of another.
struct Lifetime {
  size_t bytes = 0;
  size_t first_step = 0;
  size_t last_step = 0;
};

struct ArenaLayout {
  std::vector<size_t> offsets;  // One for each block, aligned to kAlignment.
  size_t bytes = 0;
};

// Blocks share memory only if their lifetimes do not meet. Each takes the smallest gap that holds it.
ArenaLayout PlanArena(const std::vector<Lifetime>& blocks);

}  // namespace tensorsan
