#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/model.h"
#include "session/input_sizes.h"
#include "session/summary.h"

// Simplifies a model into standard ONNX: see docs/opt.md.
namespace tensorsan {

struct OptimizeOptions {
  SizeSettings dims;                         // Become fixed sizes of the new model's inputs.
  std::vector<std::string> disabled_passes;  // By name.
  std::vector<std::string> print_after;      // After each run of these, `print` gets the graph.
  std::function<void(std::string_view pass, const Graph&)> print;

  // To verify on, in the order of the model's inputs. If there are none, seeded ones are generated.
  std::vector<Tensor> inputs;
  double tolerance = 1e-3;  // As a share of an output's largest value.
  int threads = 0;
};

struct ModelCensus {
  int64_t nodes = 0;  // Those in subgraphs and Constant nodes count; initializers do not.
  NamedCounts operators;
  int64_t weight_bytes = 0;
  int64_t opset = 0;
};

struct Optimization {
  ModelCensus before;
  ModelCensus after;

  int64_t samples = 0;  // The sets of inputs on which both models ran.
  double error = 0;     // The largest, as a share of an output's largest value.

  // If the models disagree, this says where, and no file is written.
  std::string mismatch;
  std::vector<std::string> files;  // The model's first.
};

// Writes the simplified model to `path`, if the file gives the results that `model` gives. Throws for an
// unknown pass or dimension, and if `model` itself fails on the inputs.
Optimization OptimizeModel(const Model& model, const std::string& path, const OptimizeOptions& options = {});

}  // namespace tensorsan
