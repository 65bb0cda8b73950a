#include "runtime/schedule.h"

#include <algorithm>
#include <map>

#include "runtime/frame.h"
#include "runtime/self_check.h"

namespace tensorsan {
namespace {

// What each stretch of the arena held last. A write removes the stretches that it covers and adds three at
// most, so the cost follows the number of writes.
class Tenancy {
 public:
  // Returns the tenants that lose bytes to the new one.
  std::vector<size_t> MoveIn(size_t tenant, size_t begin, size_t bytes) {
    std::vector<size_t> evicted;
    if (bytes == 0) return evicted;
    const auto first = CutAt(begin);
    const auto end = CutAt(begin + bytes);
    for (auto stretch = first; stretch != end; ++stretch) {
      if (stretch->second) evicted.push_back(*stretch->second);
    }
    first->second = tenant;
    stretches_.erase(std::next(first), end);
    return evicted;
  }

 private:
  using Stretches = std::map<size_t, std::optional<size_t>>;  // Each lasts until the next begins.

  Stretches::iterator CutAt(size_t offset) {
    const auto next = stretches_.upper_bound(offset);
    return stretches_.try_emplace(next, offset, std::prev(next)->second);
  }

  Stretches stretches_ = {{0, std::nullopt}};
};

Dependencies FindDependencies(const Schedule& schedule) {
  // The steps that have used each buffer, its writer first. Each step's scratch counts as one more buffer.
  std::vector<std::vector<size_t>> users(schedule.buffers.size() + schedule.steps.size());
  Tenancy tenancy;
  Dependencies dependencies(schedule.steps.size());
  for (size_t time = 0; time < schedule.steps.size(); ++time) {
    const Step& step = schedule.steps[time];
    std::vector<size_t>& earlier = dependencies[time];
    const auto write = [&](size_t buffer, size_t offset, size_t bytes) {
      users[buffer] = {time};
      for (const size_t evicted : tenancy.MoveIn(buffer, offset, bytes)) {
        const std::vector<size_t>& steps = users[evicted];
        const bool was_read = steps.size() > 1;  // Then the writer is behind its readers already.
        earlier.insert(earlier.end(), steps.begin() + (was_read ? 1 : 0), steps.end());
      }
    };
    for (const View& input : step.inputs) {
      if (!input || users[input.buffer].empty()) continue;
      earlier.push_back(users[input.buffer].front());
      users[input.buffer].push_back(time);
    }
    for (const View& output : step.outputs) {
      const Buffer& buffer = schedule.buffers[output.buffer];
      write(output.buffer, buffer.position, buffer.kind == Buffer::Kind::kArena ? output.byte_size() : 0);
    }
    write(schedule.buffers.size() + time, step.scratch_offset, step.scratch_bytes());
    std::erase(earlier, time);
    std::ranges::sort(earlier);
    earlier.erase(std::unique(earlier.begin(), earlier.end()), earlier.end());
  }
  return dependencies;
}

}  // namespace

std::string Describe(const Step& step) {
  return Format("kernel '{}' of {}", step.kernel_name(), Describe(*step.node));
}

std::vector<Tensor> Schedule::Run(const std::vector<Tensor>& arguments, RunContext& context) const {
  if (context.self_check != nullptr) return context.self_check->Run(*this, arguments, context);
  Frame frame(*this, arguments, context);
  for (const Step& step : steps) {
    frame.Run(step);
    context.alarms.Listen(step.node);
  }
  return frame.TakeResults();
}

const Dependencies& Schedule::dependencies() const {
  std::call_once(lazy_->found, [&] { lazy_->edges = FindDependencies(*this); });
  return lazy_->edges;
}

}  // namespace tensorsan
