#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace tensorsan {

// An input or output as the file declares it. A named size is a Dim::Symbol, and an unnamed one Dim::Unknown.
struct Port {
  std::string name;
  TensorType declared;
  Tensor default_value;  // Of an input that the caller may leave out.
};

// What a file says about itself. It changes no result, and a writer passes it on.
struct ModelNotes {
  int64_t opset = 0;  // ONNX's, or zero.
  int64_t version = 0;
  std::string producer_name;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  std::vector<std::pair<std::string, std::string>> metadata;
};

// What a front end makes of a file. Nothing changes it afterwards.
struct Model {
  std::string path;
  std::string format;         // "ONNX, opset 17".
  std::string producer;       // "pytorch 2.9", or empty.
  std::vector<Port> inputs;   // One for each argument of the graph, which has the declared type.
  std::vector<Port> outputs;  // One for each output of the graph. Nothing relies on these types.
  std::unique_ptr<Graph> graph;
  ModelNotes notes;
};

}  // namespace tensorsan
