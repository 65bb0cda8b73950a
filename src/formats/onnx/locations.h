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

}  // namespace tensorsan::onnx
