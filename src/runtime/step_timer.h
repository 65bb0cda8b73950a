#pragma once

#include <chrono>
#include <string_view>

#include "runtime/run_context.h"

namespace tensorsan {

// Adds a step that began at `start` and ends now to the context's profile. Any thread may call it.
void RecordStep(RunContext& context, const Node& node, StepTime step,
                std::chrono::steady_clock::time_point start);

template <typename Work>
void RunTimed(RunContext& context, const Node& node, std::string_view kernel, double flops, int worker,
              Work work) {
  if (context.profile == nullptr) return work();
  const auto start = std::chrono::steady_clock::now();
  work();
  RecordStep(context, node, {.kernel = std::string(kernel), .flops = flops, .worker = worker}, start);
}

}  // namespace tensorsan
