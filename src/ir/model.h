#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace tensorsan {

// An input or output that is more than a tensor. It takes ports in a row: see formats/containers.h.
struct Container {
  enum class Kind : uint8_t { kTensor, kSequence, kMap, kMapForEachRow };

  std::string name;
  Kind kind = Kind::kTensor;
  bool optional = false;
  TensorType item;  // Of each tensor, or of a map's values.
  ElementType key = ElementType::kUnknown;
  Tensor columns;  // The keys of a map for each row.
};

// An input or output as the file declares it. A named size is a Dim::Symbol, and an unnamed one Dim::Unknown.
struct Port {
  std::string name;
  TensorType declared;
  Tensor default_value;                        // Of an input that the caller may leave out.
  std::shared_ptr<const Container> container;  // If it is a part of one.
  std::string feeds;  // Of an output that is state: the input that it becomes in a session's next run.
};

// Two accesses to one variable that the file leaves unordered. The graph runs them in this order.
struct Race {
  struct Access {
    Origin origin;
    bool writes = false;
  };

  std::string variable;
  Access first;
  Access second;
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
  std::vector<Race> races;
  std::vector<std::string> signatures;  // Those that the file offers. The one that was read comes first.
};

}  // namespace tensorsan
