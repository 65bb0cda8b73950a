#pragma once

#include <string>
#include <vector>

#include "formats/onnx/proto.h"

namespace tensorsan::onnx {

// As in Origin. Either may be empty.
struct Location {
  std::string source;
  std::string scope;
};

// One for each node of a sorted graph, from the notes that PyTorch's two exporters leave.
std::vector<Location> LocateNodes(const GraphProto& graph);

// The module that a TorchScript export names in a node's own name, or nothing.
std::string ScopeFromNodeName(std::string_view name);

}  // namespace tensorsan::onnx
