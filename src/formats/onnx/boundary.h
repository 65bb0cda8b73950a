#pragma once

#include <string_view>
#include <vector>

#include "formats/onnx/sequence.h"
#include "formats/unique_names.h"
#include "ir/model.h"

// Between the items of the main graph and the model's ports.
namespace tensorsan::onnx {

// Throws for a type that we lack.
Container ContainerOf(std::string_view name, const TypeProto& type);

class Boundary {
 public:
  Boundary(const GraphProto& graph, Model& model);

  Item AddInput(const ValueInfoProto& input, Tensor default_value);
  void SetOutputs(const Items& items);

 private:
  void AddParts(Container container, std::vector<Port>& ports);

  const GraphProto& graph_;
  Model& model_;
  UniqueNames names_;  // So that no part takes the name of one of the file's ports.
};

}  // namespace tensorsan::onnx
