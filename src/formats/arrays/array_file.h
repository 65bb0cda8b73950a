#pragma once

#include <string>
#include <vector>

#include "formats/containers.h"
#include "ir/model.h"
#include "tensor/tensor.h"

namespace tensorsan {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// Turns the user's `-i` arguments (NAME=FILE, FILE.npz, or FILE for a model with one input) into one tensor
// for each input of the model, converted to its element type and checked against its declared shape. An input
// that has a default and is not given stays absent. Errors name the file, the input, the cause and the
// remedy.
std::vector<Tensor> ReadInputs(const Model& model, const std::vector<std::string>& arguments);

// The arrays of one output, given the tensors of all. A sequence has one for each item, as NAME.0, NAME.1 and
// so on; a map has its values and its keys; an empty optional has none.
std::vector<NamedTensor> ArraysOf(const Model& model, const WholePort& output,
                                  const std::vector<Tensor>& tensors);

// Writes `folder`/<name>.npy for each tensor, making the folder if need be, and returns the paths.
std::vector<std::string> WriteOutputs(const std::string& folder, const std::vector<NamedTensor>& outputs);

}  // namespace tensorsan
