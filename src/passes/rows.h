#pragma once

#include <string>
#include <vector>

#include "ir/model.h"

namespace tensorsan {

// Whether each row of every output, along axis 0, depends on the same row of the batched inputs alone.
// Batches may then be joined and split. It holds only for runs whose batched inputs have equally many rows.
struct Rows {
  std::string obstacle;              // Why that is not proven, or empty.
  std::vector<bool> batched_inputs;  // Those whose first size is open. The others serve all rows.

  bool independent() const { return obstacle.empty(); }
};

Rows FindRows(const Model& model);

}  // namespace tensorsan
