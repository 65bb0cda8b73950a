#pragma once

#include <set>
#include <string>
#include <vector>

#include "sanitize/outcome.h"
#include "session/fuzz_random.h"
#include "session/input_sizes.h"

namespace tensorsan {

using Sizes = std::vector<int64_t>;  // One for each open size of a ShapeSpace.

// The shapes that the inputs of one sample may take instead.
class ShapeSpace {
 public:
  ShapeSpace(const Model& model, const std::vector<Tensor>& sample, const SizeSettings& fixed);

  const Sizes& usual() const { return usual_; }  // The sample's, but for those that are fixed.

  // Awkward sizes that take neither much time nor much memory, and that have not been refused.
  Sizes Draw(FuzzRandom& random);
  void Refuse(const Sizes& sizes) { refused_.insert(sizes); }

  // Whether the run stopped only because the model was never meant for these sizes: see docs/fuzz.md.
  bool IsMisfit(const Sizes& sizes, const Outcome& outcome) const;

  Shape ShapeFor(size_t input, const Sizes& sizes) const;
  std::string Describe(const Sizes& sizes) const;  // "batch=2, length=7".

 private:
  struct OpenSize {
    std::string name;
    std::vector<std::pair<size_t, size_t>> places;  // Inputs, and their axes.
    bool fixed = false;
  };
  struct Cost {
    double flops = 0;
    double elements = 0;  // Of the largest tensor that is not a weight.
  };

  Cost CostOf(const Sizes& sizes) const;
  bool IsAffordable(const Sizes& sizes) const;

  const Model& model_;
  std::vector<Tensor> sample_;
  std::vector<OpenSize> open_;
  Sizes usual_;
  Cost limit_;
  std::set<Sizes> refused_;
};

}  // namespace tensorsan
