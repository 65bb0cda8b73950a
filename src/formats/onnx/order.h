#pragma once

#include "formats/onnx/proto.h"

namespace tensorsan::onnx {

// Puts the nodes of a graph and of its subgraphs in topological order, which leaves a sorted file as it is.
// Throws on a cycle, and on a value that is defined twice. Returns the names that the graph reads from
// outside.
Names SortNodes(GraphProto& graph);

}  // namespace tensorsan::onnx
