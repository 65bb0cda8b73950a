#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <vector>

#include "formats/containers.h"

namespace tensorsan::python {

namespace nb = nanobind;

// Tensors in the order of a model's inputs, valid while `owners` live.
struct Feeds {
  std::vector<Tensor> tensors;
  std::vector<nb::object> owners;
};

// Positions among the whole outputs. Absent for all of them.
using Choice = std::optional<std::vector<size_t>>;

// A model's inputs and outputs, by their Python names.
class Ports {
 public:
  // With `exact_types`, an array of another type than its input is refused, and otherwise converted.
  Ports(const Model& model, bool exact_types);

  // None stands for an input that is left out.
  Feeds Borrow(const nb::dict& values, bool keep_caches = false) const;

  // For tensors that must outlive the call.
  std::vector<Tensor> Copy(const nb::dict& values) const;

  // Without names, all but the state.
  Choice FindOutputs(nb::handle names) const;

  // The tensors of the chosen outputs, from those of all. This alone needs no GIL.
  std::vector<Tensor> Select(std::vector<Tensor> all, const Choice& chosen) const;

  // Takes over what Select gave.
  nb::list ToValues(std::vector<Tensor> tensors, const Choice& chosen) const;

  // A PortRow of _core.pyi for each, but for the state.
  nb::list DescribeInputs() const;
  nb::list DescribeOutputs() const;

 private:
  Tensor Conform(const Port& port, Tensor tensor) const;
  Tensor Take(const Port& port, nb::handle value, bool keep_cache, Feeds& feeds) const;

  const Model& model_;
  bool exact_types_;
  std::vector<WholePort> inputs_;
  std::vector<WholePort> outputs_;
  nb::dict input_positions_;
  nb::dict output_positions_;
  Choice usual_outputs_;
};

}  // namespace tensorsan::python
