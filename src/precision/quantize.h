#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "ir/model.h"
#include "kernels/kernel.h"
#include "precision/calibration.h"
#include "precision/guard.h"
#include "sanitize/observer.h"

// Turns float32 weights, and the products that read them, into integers: see docs/precision.md.
namespace tensorsan {

enum class Scheme { kStaticInt8, kDynamicInt8, kInt4Weights };

struct QuantizeOptions {
  Scheme scheme = Scheme::kStaticInt8;
  Calibration calibration = Calibration::kPercentile;
  int64_t block_size = 32;  // Of int4 weights: a power of two from 16 up.
};

// Runs the model on each of some samples, of which there may be none.
using Calibrate = FunctionRef<void(std::string_view activity, const Observer&)>;

// A node in a branch or a loop, which has no scale, or whose error cannot be measured.
struct Unreached {
  const Node* node = nullptr;
  bool by_calibration = false;  // Otherwise, by the held-out samples.
};

struct QuantizationPlan;

class Quantizer {
 public:
  // Calibrates, and rounds every weight. The model should be simplified, and must outlive this.
  Quantizer(const Model& model, const QuantizeOptions& options, Calibrate calibrate, Calibrate held_out,
            kernels::Workers& workers);
  ~Quantizer();

  const std::vector<const Node*>& candidates() const { return candidates_; }  // In the graph's order.

  const std::vector<Unreached>& unreached() const { return unreached_; }

  Model Quantize(const Selection& selection) const;

  // For each candidate, what rounding does to its data, in words that are safe to print. It may be empty.
  std::vector<std::string> Weaknesses(Calibrate held_out) const;

  // The elements of the constants that only selected nodes read.
  int64_t NarrowWeights(const Selection& selection) const;

 private:
  const Model& model_;
  std::unique_ptr<QuantizationPlan> plan_;
  std::vector<const Node*> candidates_;
  std::vector<Unreached> unreached_;
};

}  // namespace tensorsan
