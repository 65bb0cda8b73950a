#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace tensorsan {

// A required pass brings a node to its tuned kernel, and joins no nodes. The exact plan runs only these.
enum class Need { kRequired, kOptional };

// A portable pass leaves standard ONNX, and serves both a run and `opt`. A lowering pass serves only a run,
// and a pass for a file only `opt`.
enum class Purpose { kPortable, kLowering, kFile };

struct Pass {
  std::string_view name;
  void (*run)(Graph&);
  Need need;
  Purpose purpose = Purpose::kLowering;
  int64_t opset = 0;  // The first that has the operators which it makes.
};

// In order. Some passes appear more than once.
std::span<const Pass> Pipeline();

// Runs the required passes and, with Need::kOptional, the others too. If the environment has
// TENSORSAN_VERIFY=1, the verifier runs after each.
void RunPipeline(Graph& graph, Need up_to);

struct Simplification {
  int64_t opset = 0;  // No pass makes an operator of a later one.
  std::vector<std::string> disabled;
  std::function<void(const Pass&)> after_each;
};

// Runs the passes that leave standard ONNX, again and again while they remove nodes.
void Simplify(Graph& graph, const Simplification& options);

// Those that Simplify may run, each once and in order.
std::vector<std::string_view> SimplifyingPassNames();

}  // namespace tensorsan
