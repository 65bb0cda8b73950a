#pragma once

#include <nanobind/nanobind.h>

#include <span>

#include "base/function_ref.h"
#include "formats/containers.h"

// Between Python's lists, dicts and None, and the parts of a container.
namespace tensorsan::python {

namespace nb = nanobind;

// `take` makes a tensor that fits a port. It need stay valid only during this call.
std::pair<Tensor, Tensor> SequenceParts(const Container& sequence, nb::handle items,
                                        FunctionRef<Tensor(const Port&, nb::handle)> take);

std::pair<Tensor, Tensor> MapParts(const Model& model, const WholePort& map, nb::handle entries);

// Takes over the parts, which nothing else may share.
nb::object ToValue(const Container& container, std::span<Tensor> parts);

}  // namespace tensorsan::python
