#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "report/palette.h"
#include "report/table.h"
#include "sanitize/finding.h"

namespace tensorsan {

enum class PairedBy { kName, kPosition, kStructure, kValue };

// Two tensors that should be equal. An error is their largest difference, as a share of the reference's
// largest value; for integers, the share of elements that differ.
struct TensorPair {
  std::string name;
  std::string reference;  // Its name in the first model, or in the dump.
  std::string op;
  PairedBy paired_by = PairedBy::kName;
  double own_error = 0;    // When its node is given the reference's values.
  double total_error = 0;  // In a plain run.
  bool mismatch = false;   // Whether rounding does not explain its own error.
};

// What quantising one node of the first model adds, as root mean squares over that of its result.
struct LayerError {
  std::string node;
  std::string op;
  double arithmetic = 0;  // Of its weights, and of operands that it quantises itself.
  double result = 0;      // Of rounding and clipping its result.

  double total() const { return std::hypot(arithmetic, result); }
};

struct Comparison {
  std::vector<Finding> findings;
  std::vector<TensorPair> pairs;    // In the graph's order.
  std::vector<TensorPair> outputs;  // These have only a total error.
  std::vector<std::string> unpaired_outputs;
  int64_t unpaired = 0;            // Tensors that the model computes, and the reference lacks.
  double noise = 0;                // The error that one node's rounding may make.
  std::vector<LayerError> layers;  // Largest first, if the second model is quantised.
};

// "0", "0.031%" or "inf".
std::string ErrorAsPercent(double error);

// Tables with headings, for FormatTable. The worst pairs are the mismatches, then those of most total error.
inline constexpr std::string_view kPairAlignment = "<<<>><";
inline constexpr std::string_view kLayerAlignment = "<<>>>";
inline constexpr std::string_view kOutputAlignment = "<>";
TableRows WorstPairs(const Comparison& comparison, size_t most);
TableRows WorstLayers(const Comparison& comparison, size_t most);
TableRows OutputErrors(const Comparison& comparison);

// "paired 120 tensors (118 by name, 2 by value); 3 have no partner".
std::string PairingSummary(const Comparison& comparison);

std::string ComparisonAsText(const Comparison& comparison, const Palette& palette = {});

// The findings JSON, with the pairs, the layers and the outputs besides.
std::string ComparisonAsJson(const Comparison& comparison);

}  // namespace tensorsan
