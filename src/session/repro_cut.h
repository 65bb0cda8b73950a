#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "session/session.h"

// The ways to make a smaller model out of a larger one. None knows whether a fault survives it.
namespace tensorsan {

// A model with its inputs.
struct Piece {
  Model model;
  std::vector<Tensor> inputs;
};

using NodeSet = std::unordered_set<const Node*>;
using Captured = std::unordered_map<const Value*, Tensor>;

// What the model's inputs, and the `wanted` values outside regions, hold in a run. A fault that stops the run
// leaves out those after it.
Captured CaptureValues(const Session& session, const std::vector<Tensor>& inputs,
                       const std::function<bool(const Value*)>& wanted);

struct CutOptions {
  // For a fault of shapes: the model's own ports keep their declared types, and new inputs have no fixed
  // sizes, which a runtime would refuse while loading.
  bool open_shapes = false;
};

// The nodes in `kept` that lead to `outputs`. A value from elsewhere becomes an input if it is captured, and
// else brings its producer along.
Piece Cut(const Model& model, const std::vector<Tensor>& inputs, const Captured& captured,
          const NodeSet& kept, const Values& outputs, const CutOptions& options);

// A region as a model, for these arguments. Captures that are constants outside stay constants.
Piece RegionAsPiece(const Node& owner, size_t region, const std::vector<Tensor>& arguments,
                    const CutOptions& options);

// The same model with other tensors for some inputs and constants.
Piece WithTensors(const Model& model, const std::vector<Tensor>& inputs, const Captured& replacements);

// The first or the second half of an axis.
Tensor HalfOf(const Tensor& tensor, int64_t axis, bool second);

}  // namespace tensorsan
