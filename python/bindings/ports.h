#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "ir/model.h"

namespace tensorsan::python {

namespace nb = nanobind;

// Tensors in the order of a model's inputs, valid while `owners` live.
struct Feeds {
  std::vector<Tensor> tensors;
  std::vector<nb::object> owners;
};

// A model's inputs and outputs, by their Python names.
class Ports {
 public:
  // With `exact_types`, an array of another type than its input is refused, and otherwise converted.
  Ports(const Model& model, bool exact_types);

  // None stands for an input that is left out.
  Feeds Borrow(const nb::dict& values, bool keep_caches = false) const;

  // For tensors that must outlive the call.
  std::vector<Tensor> Copy(const nb::dict& values) const;

  // Empty if there are no names, which means all outputs.
  std::vector<size_t> FindOutputs(nb::handle names) const;

  // Tuples of the name, ONNX's number for the element type, the shape, and whether there is a default.
  nb::list DescribeInputs() const;
  nb::list DescribeOutputs() const;

 private:
  Tensor Conform(const Port& port, Tensor tensor) const;

  const Model& model_;
  bool exact_types_;
  nb::dict inputs_;  // From names to positions.
  nb::dict outputs_;
};

}  // namespace tensorsan::python
