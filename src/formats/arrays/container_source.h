#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "formats/arrays/array_source.h"
#include "formats/containers.h"

// Sequences and maps from files of arrays. `label` names the source in errors.
namespace tensorsan {

// The subarrays along the first axis.
std::vector<Tensor> ItemsOf(const Tensor& array);

// The values and the keys of a file whose arrays are scalars, named by their keys.
std::pair<Tensor, Tensor> ReadMap(const Model& model, const WholePort& input, const ArraySource& source,
                                  std::string_view label);

}  // namespace tensorsan
