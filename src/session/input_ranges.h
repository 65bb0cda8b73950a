#pragma once

#include <string>
#include <vector>

#include "ir/model.h"
#include "sanitize/prove/prove.h"

namespace tensorsan {

// The values that the elements of one input may take.
struct InputRange {
  enum class Source {
    kUser,     // --range.
    kSamples,  // The least and the greatest element of the samples.
    kTable,    // It indexes a table.
    kMask,     // Zeros and ones.
    kDefault,  // The model has a value for it, which nothing overrides.
    kFixed,    // A mode or a count: it keeps the value that it has in the samples.
    kAssumed,  // Nothing tells.
  };

  std::string name;
  ElementType element = ElementType::kUnknown;
  double low = 0;
  double high = 0;
  Source source = Source::kAssumed;
};

// One for each input of the model, in its order.
using InputRanges = std::vector<InputRange>;

// Takes what the user gives as NAME=LO:HI, and otherwise what the graph and the samples imply. `samples` are
// the user's own, so it is empty when inputs are generated.
InputRanges ResolveRanges(const Model& model, const std::vector<std::string>& range_arguments,
                          const std::vector<std::vector<Tensor>>& samples);

// An indented line for each input, with its range and where that comes from. Safe to print.
std::string RangesAsText(const InputRanges& ranges);

// For Prove.
InputIntervals IntervalsOf(const InputRanges& ranges);

}  // namespace tensorsan
