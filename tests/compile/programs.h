#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "compile/program.h"
#include "ops/evaluator.h"
#include "passes/graphs.h"

namespace tensorsan::testing {

class Programs : public ::testing::Test {
 protected:
  Programs() { setenv("TENSORSAN_VERIFY", "1", 1); }

  static kernels::Isa BestIsa() { return kernels::AvailableIsas().front(); }

  // Compares a program with the reference at several sizes, and returns the kernels of the last run.
  std::string KernelsOf(const std::string& text, std::initializer_list<int64_t> sizes = {2, 5, 2}) {
    const std::unique_ptr<Graph> graph = Parse(text);
    const Program program(graph->Clone(), isa_, Fidelity::kFast);
    Profile profile;
    context_.profile = &profile;
    for (const int64_t size : sizes) {
      profile.clear();
      const std::vector<Tensor> arguments = RandomArguments(*graph, size, random_);
      EXPECT_TRUE(AreClose(program.Run(arguments, context_), EvaluateGraph(*graph, arguments))) << size;
    }
    context_.profile = nullptr;
    return Join(profile, " ", [](const StepTime& step) { return step.kernel; });
  }

  kernels::Isa isa_ = BestIsa();
  std::mt19937 random_{7};
  ThreadPool pool_{2};
  RunContext context_{pool_};
};

}  // namespace tensorsan::testing
