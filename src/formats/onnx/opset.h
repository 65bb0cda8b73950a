#pragma once

#include <cstdint>

#include "ir/graph.h"

namespace tensorsan::onnx {

// The lowest opset in which each node has the meaning that it has here. Throws for a node that only our
// passes make. With an `own_opset`, which the graph was read from, it is that one if it can be, with the
// spellings of downgrade.h. Without, it is at least 13.
int64_t ChooseOpset(const Graph& graph, int64_t own_opset = 0);

// The lowest IR version that goes with an opset.
int64_t IrVersionFor(int64_t opset);

}  // namespace tensorsan::onnx
