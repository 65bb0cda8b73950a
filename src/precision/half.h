#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "ir/model.h"
#include "kernels/kernel.h"
#include "runtime/run_context.h"

namespace tensorsan {

struct HalfOptions {
  ElementType to = ElementType::kF16;  // Or kBF16.
  bool keep_io_types = true;
  double tolerance = 0.01;  // As in CheckOptions: it decides which underflow is harmful.
};

// Connected nodes that stay float32.
struct WideStretch {
  std::string
      reason;        // A sentence that is safe to print: "'norm/Pow' reaches 90300, and fp16 ends at 65504".
  Provenance nodes;  // In the graph's order.
};

// A mask constant that lay beyond the narrow type's range.
struct Clamp {
  OriginPtr origin;
  double from = 0;
  double to = 0;
  int64_t count = 0;  // Of elements.
};

struct HalfModel {
  Model model;
  std::vector<WideStretch> stretches;
  std::vector<Clamp> clamps;
  int64_t nodes = 0;       // Those that compute in a float type, constants aside.
  int64_t wide_nodes = 0;  // Those of them that stay float32.
  int64_t casts = 0;       // Those that the conversion added.
  int64_t weights = 0;     // Elements of float constants.
  int64_t narrow_weights = 0;
};

// Converts floats of 32 and 16 bits to one 16-bit type, but for the stretches that the samples show to need
// float32. Checker::Check runs the result with a rounding after every node; a plain run computes wider.
class HalfConverter {
 public:
  using ReadSample = std::function<std::vector<Tensor>(size_t)>;

  // Measures the model on each sample, and then widens it until the sanitizer finds no range fault in the
  // result. It reads a sample several times.
  HalfConverter(const Model& model, const HalfOptions& options, size_t sample_count, const ReadSample& read,
                kernels::Isa isa, RunContext& context);
  ~HalfConverter();

  // The nodes, in regions too, that would compute in the narrow type or read a narrow weight, in order. They
  // belong to a copy of the model, which lives as long as this.
  std::vector<const Node*> Candidates() const;

  // The `forced` candidates stay float32 too, with their weights, and are in no stretch of the result. With
  // `saves_casts`, so do a few nodes between them; without, each other candidate is rounded, to measure it.
  HalfModel Convert(const std::unordered_set<const Node*>& forced = {}, bool saves_casts = true) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorsan
