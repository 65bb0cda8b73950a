#include "runtime/schedule.h"

#include <algorithm>

#include "runtime/branches.h"
#include "runtime/dependencies.h"
#include "runtime/frame.h"
#include "runtime/memory_allowance.h"
#include "runtime/self_check.h"

namespace tensorsan {
namespace {

size_t WorkingBytes(const Schedule& schedule) {
  size_t bytes = schedule.arena_bytes;
  for (size_t i = 0; i < schedule.results.size(); ++i) {
    const Buffer& buffer = schedule.buffers[schedule.results[i].buffer];
    if (buffer.kind == Buffer::Kind::kResult && buffer.position == i)
      bytes += schedule.results[i].byte_size();
  }
  return bytes;
}

}  // namespace

std::string Describe(const Step& step) {
  return Format("kernel '{}' of {}", step.kernel_name(), Describe(*step.node));
}

std::vector<Tensor> Schedule::Run(const std::vector<Tensor>& arguments, RunContext& context) const {
  if (const auto* allowance = MemoryAllowance::OfThisThread()) allowance->Admit(WorkingBytes(*this));
  if (context.self_check != nullptr) return context.self_check->Run(*this, arguments, context);
  Frame frame(*this, arguments, context);
  // The edges know nothing of a result that lies on an argument.
  const JobGraph* graph = frame.reuses_an_argument() ? nullptr : BranchesFor(context.size());
  if (graph == nullptr || !TryRunBranches(*this, *graph, frame, context)) {
    for (const Step& step : steps) {
      context.StopIfAsked();
      frame.Run(step);
      context.alarms.Listen(step.node);
    }
  }
  return frame.TakeResults();
}

std::vector<size_t> Schedule::BufferBytes() const {
  std::vector<size_t> bytes(buffers.size());
  for (const Step& step : steps) {
    for (const View& view : step.outputs)
      bytes[view.buffer] = std::max(bytes[view.buffer], view.offset + view.byte_size());
  }
  return bytes;
}

const Dependencies& Schedule::dependencies() const {
  std::call_once(lazy_->found, [&] { lazy_->edges = FindDependencies(*this); });
  return lazy_->edges;
}

// A schedule that serves one run only, as when lengths keep changing, would not repay the analysis.
const JobGraph* Schedule::BranchesFor(int threads) const {
  if (threads == 1 || steps.size() < 2 || !lazy_->has_run.exchange(true, std::memory_order_relaxed))
    return nullptr;
  std::call_once(lazy_->weighed, [&] {
    if (GainsFromBranching(*this, threads)) lazy_->branches.emplace(dependencies());
  });
  return lazy_->branches ? &*lazy_->branches : nullptr;
}

}  // namespace tensorsan
