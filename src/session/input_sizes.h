#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ir/model.h"
#include "session/shape_trace.h"

namespace tensorsan {

// Sizes that the user chose, by a dimension's name or as "INPUT:AXIS".
using SizeSettings = std::map<std::string, int64_t>;

// Reads arguments of the form NAME=N.
SizeSettings ParseSizeSettings(const std::vector<std::string>& arguments);

struct SizedModel {
  std::unique_ptr<Graph> graph;  // A copy, with the types that follow from the sizes.
  ShapeTrace trace;
  std::vector<std::pair<std::string, int64_t>> sizes;  // Of each dimension that the model leaves open.
};

// Gives the inputs' open dimensions the sizes that are set, and the rest usual sizes that the graph accepts.
// An integer scalar that the graph compares with a constant, as it would a mode, is given that constant.
SizedModel ChooseInputSizes(const Model& model, const SizeSettings& settings);

// The model's inputs, with the sizes that are set in place of their open dimensions.
std::vector<Port> InputsWithSizes(const Model& model, const SizeSettings& settings);

}  // namespace tensorsan
