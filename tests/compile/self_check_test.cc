#include "runtime/self_check.h"

#include <gtest/gtest.h>

#include "base/float_flags.h"
#include "compile/program.h"
#include "compile/random_graph.h"
#include "passes/graphs.h"

namespace tensorsan::testing {
namespace {

TEST(SelfCheck, RandomGraphsPassOnEveryInstructionSetWithThePlainResults) {
  ThreadPool pool(2);
  RunContext plain(pool);
  RunContext checked(pool);
  checked.self_check = std::make_shared<SelfCheck>(1);
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const std::unique_ptr<Graph> graph = RandomGraph(random);
    const std::vector<Tensor> arguments = RandomArguments(*graph, 1 + seed % 3, random);
    for (const kernels::Isa isa : kernels::AvailableIsas()) {
      SCOPED_TRACE(Format("seed {}, {}", seed, kernels::Name(isa)));
      const Program program(graph->Clone(), isa, seed % 5 == 0 ? Fidelity::kExact : Fidelity::kFast);
      TakeFaultFlags();
      std::vector<Tensor> results;
      ASSERT_NO_THROW(results = program.Run(arguments, checked));
      ASSERT_EQ(checked.alarms.TakeFlags(), 0);
      const std::vector<Tensor> expected = program.Run(arguments, plain);
      ASSERT_EQ(results.size(), expected.size());
      for (size_t i = 0; i < results.size(); ++i) ASSERT_TRUE(Identical(results[i], expected[i])) << i;
    }
  }
}

}  // namespace
}  // namespace tensorsan::testing
