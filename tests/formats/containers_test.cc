#include "formats/containers.h"

#include <gtest/gtest.h>

namespace tensorsan {
namespace {

TEST(WholePorts, StateIsWhatAnOutputFeedsAndHasAFirstValue) {
  const TensorType type = TensorType::Of(ElementType::kF32, {});
  const Tensor zero = Tensor::Scalar(0.0F);
  const Model model{
      .inputs = {{"weight", type, zero}, {"count", type, zero}, {"seed", type}},
      .outputs = {{.name = "y"}, {.name = "next", .feeds = "count"}, {.name = "later", .feeds = "seed"}}};
  const auto states = [](const std::vector<WholePort>& ports) {
    std::vector<std::string_view> names;
    for (const WholePort& port : ports) {
      if (port.is_state) names.push_back(port.name);
    }
    return Join(names);
  };
  EXPECT_EQ(states(WholeInputs(model)), "count");
  EXPECT_EQ(states(WholeOutputs(model)), "next, later");
}

}  // namespace
}  // namespace tensorsan
