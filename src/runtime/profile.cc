#include "runtime/profile.h"

namespace tensorsan {

void StepTimer::Start(const Node& node, std::string_view kernel, double flops) {
  const auto name_of = [](const Node* part) { return part->op().name(); };
  profile_->push_back({
      .kernel = std::string(kernel),
      .op = node.regions().empty() ? std::string(name_of(&node)) : Join(node.region(0).nodes(), "+", name_of),
      .origins = node.origins,
      .flops = flops,
  });
  start_ = Clock::now();
}

}  // namespace tensorsan
