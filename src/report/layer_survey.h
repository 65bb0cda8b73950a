#pragma once

#include <array>
#include <cmath>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/model.h"

namespace tensorsan {

// The floats that a node, a weight or an input has held.
struct Layer {
  // Bin i counts the magnitudes from 2^(i + kLowestExponent) to twice that. The outer bins are open.
  static constexpr int kLowestExponent = -40;
  static constexpr int kBins = 80;

  OriginPtr origin;
  std::string type;  // "float32[1, 128]", as last seen.
  int64_t zeros = 0;
  int64_t nans = 0;
  int64_t infinities = 0;
  double least = INFINITY;  // The smallest and the largest magnitude of the other elements.
  double peak = 0;
  std::array<int64_t, kBins> bins{};
};

// Measures tensors as a run makes them, and keeps none.
class LayerSurvey {
 public:
  // Tensors of one origin, such as a node's results on each trip of a loop, add up. Only floats count.
  void Add(const OriginPtr& origin, const Tensor& tensor);

  // In the order in which they were first seen.
  const std::vector<Layer>& layers() const { return layers_; }

  std::string stop;  // Why the run ended early, if it did.

 private:
  std::vector<Layer> layers_;
  std::unordered_map<const Origin*, size_t> places_;
};

}  // namespace tensorsan
