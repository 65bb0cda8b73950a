#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.h"

namespace tensorsan {

// What a run would do with arguments of given sizes, as far as shapes and small constants tell.
struct ShapeTrace {
  bool fits = true;  // False if some node cannot take its operands. The trace stops there.
  int64_t nodes_passed = 0;
  int64_t large_elements_evaluated = 0;  // To learn indices. They take time that nodes do not account for.
  int64_t nodes_checked = INT64_MAX;     // Those passed before the first indices that were too many to learn.
  double flops = 0;
  bool flops_complete = true;  // False if a loop, a branch or a size depends on the data.
};

// Leaves the types that it finds in the graph.
ShapeTrace TraceShapes(Graph& graph, const std::vector<TensorType>& arguments);

}  // namespace tensorsan
