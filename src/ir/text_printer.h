#pragma once

#include <string>

#include "ir/graph.h"

namespace tensorsan {

enum class OriginDetail { kFull, kNames, kNone };

struct PrintOptions {
  bool elide_large_constants = false;  // For people: such text does not parse.
  OriginDetail origins = OriginDetail::kFull;
};

// The form of docs/text-ir.md. With the default options, ParseGraph restores every bit.
std::string PrintGraph(const Graph& graph, const PrintOptions& options = {});

}  // namespace tensorsan
