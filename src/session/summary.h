#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "session/input_sizes.h"

namespace tensorsan {

using NamedCounts = std::vector<std::pair<std::string, int64_t>>;

struct ModelSummary {
  NamedCounts operators;  // As the file spells them, subgraphs included, and the most frequent first.

  // Of the constants and defaults. Those of type int64 or bool hold sizes and masks, and do not count.
  int64_t parameters = 0;
  int64_t parameter_bytes = 0;

  NamedCounts sizes;  // Those for which `trace` counts the FLOPs.
  ShapeTrace trace;
};

// Runs no pass and reads no large weight.
ModelSummary Summarize(const Model& model, const SizeSettings& settings = {});

}  // namespace tensorsan
