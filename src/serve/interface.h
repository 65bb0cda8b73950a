#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/model.h"

namespace tensorsan::serve {

// The protocol's name for an element type, such as "FP32". Empty if it has none.
std::string_view DatatypeOf(ElementType element);

struct TensorPort {
  std::string name;
  ElementType element = ElementType::kUnknown;
  std::optional<Shape> shape;  // An open size is -1. Absent if even the rank is open.
  size_t position = 0;         // Among the model's ports.
  bool optional = false;

  bool has_open_rows() const { return !shape || (!shape->empty() && shape->front() < 0); }
};

// What a client sees of a model.
struct Interface {
  std::vector<TensorPort> inputs;
  std::vector<TensorPort> outputs;
  size_t model_inputs = 0;  // With those that it does not see.
  bool has_state = false;
};

// Throws if the protocol cannot carry one of the ports.
Interface InterfaceOf(const Model& model);

}  // namespace tensorsan::serve
