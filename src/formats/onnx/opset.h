#pragma once

#include <cstdint>

#include "ir/graph.h"

namespace tensorsan::onnx {

// The lowest opset, from 13 on, in which each node has the meaning that it has here. Throws for a node that
// only our passes make.
int64_t LowestOpset(const Graph& graph);

// The lowest IR version that goes with an opset.
int64_t IrVersionFor(int64_t opset);

}  // namespace tensorsan::onnx
