#pragma once

#include <string>
#include <vector>

#include "ir/model.h"
#include "session/input_sizes.h"

// A model that computes another's gradients: see docs/gradients.md.
namespace tensorsan {

struct GradientOptions {
  std::vector<std::string> of;               // Outputs or other values. All their elements are summed.
  std::vector<std::string> with_respect_to;  // Inputs and weights. A `*` stands for any text.
  SizeSettings dims;                         // Become fixed sizes of the new model's inputs.
};

struct GradientFile {
  std::vector<std::string> outputs;
  std::vector<std::string> files;  // The model's first.
};

// Writes standard ONNX with the inputs of `model`, and an output `grad_<X>` for each X.
GradientFile WriteGradientModel(const Model& model, const std::string& path, const GradientOptions& options);

}  // namespace tensorsan
