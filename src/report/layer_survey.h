#pragma once

#include <cmath>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/model.h"

namespace tensorsan {

// The floats that a node, a weight or an input has held.
struct Layer {
  OriginPtr origin;
  std::string type;  // "float32[1, 128]", as last seen.
  int64_t zeros = 0;
  int64_t nans = 0;
  int64_t infinities = 0;
  double least = INFINITY;  // The smallest and the largest magnitude of the other elements.
  double peak = 0;
  std::map<int, int64_t> bins;  // How many of those have each binary exponent.
};

// Measures tensors as a run makes them, and keeps none.
class LayerSurvey {
 public:
  // Tensors of one origin, such as a node's results on each trip of a loop, add up. Only floats count.
  void Add(const OriginPtr& origin, const Tensor& tensor);

  // In the order in which they were first seen.
  const std::vector<Layer>& layers() const { return layers_; }

  std::string sample;  // The run, as in Finding::sample.
  std::string stop;    // Why the run ended early, if it did.

 private:
  std::vector<Layer> layers_;
  std::unordered_map<const Origin*, size_t> places_;
};

}  // namespace tensorsan
