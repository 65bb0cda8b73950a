#include "runtime/step_timer.h"

namespace tensorsan {

void RecordStep(RunContext& context, const Node& node, StepTime step,
                std::chrono::steady_clock::time_point start) {
  using Seconds = std::chrono::duration<double>;
  step.seconds = Seconds(std::chrono::steady_clock::now() - start).count();
  step.start = Seconds(start - context.started).count();
  const auto name_of = [](const Node* part) { return part->op().name(); };
  step.op = node.regions().empty() ? std::string(name_of(&node)) : Join(node.region(0).nodes(), "+", name_of);
  step.origins = node.origins;
  const std::lock_guard lock(context.records_mutex);
  context.profile->push_back(std::move(step));
}

}  // namespace tensorsan
