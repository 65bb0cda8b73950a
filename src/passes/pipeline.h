#pragma once

#include <span>
#include <string_view>

#include "ir/graph.h"

namespace tensorsan {

// A required pass brings a node to its tuned kernel, and joins no nodes. The exact plan runs only these.
enum class Need { kRequired, kOptional };

struct Pass {
  std::string_view name;
  void (*run)(Graph&);
  Need need;
};

// In order. Some passes appear more than once.
std::span<const Pass> Pipeline();

// Runs the required passes and, with Need::kOptional, the others too. If the environment has
// TENSORSAN_VERIFY=1, the verifier runs after each.
void RunPipeline(Graph& graph, Need up_to);

}  // namespace tensorsan
