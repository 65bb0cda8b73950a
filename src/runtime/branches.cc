#include "runtime/branches.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "kernels/tasks.h"

namespace tensorsan {
namespace {

// In cycles: for the threads to meet, for a step's turn in the scheduler, and for its data to change cores.
constexpr double kMeetingCycles = 2500;
constexpr double kTurnCycles = 100;
constexpr double kHandOverCycles = 1500;
constexpr double kLeastGain = 1.1;

double CyclesOf(const Step& step) {
  double bytes = 0;
  for (const View& view : step.outputs) bytes += static_cast<double>(view.byte_size());
  return step.kernel != nullptr ? 200 + step.flops / 32 + bytes / 8 : 2000 + step.flops + bytes;
}

}  // namespace

bool GainsFromBranching(const Schedule& schedule, int threads) {
  const Dependencies& dependencies = schedule.dependencies();
  double work = 0;
  double in_order = 0;
  double critical_path = 0;
  std::vector<double> ends;
  for (const Step& step : schedule.steps) {
    const double cycles = CyclesOf(step);
    const double shares =
        step.kernel != nullptr ? std::min<double>(cycles / kernels::kLeastCyclesPerTask, threads) : 1;
    const double duration = shares >= 2 ? cycles / shares + kMeetingCycles : cycles;
    const std::vector<size_t>& awaited = dependencies[ends.size()];
    double start = 0;
    for (const size_t earlier : awaited) start = std::max(start, ends[earlier]);
    const bool opens_branch = awaited.empty() || awaited.back() + 1 != ends.size();
    const double overhead = kTurnCycles + (opens_branch ? kHandOverCycles : 0);
    ends.push_back(start + duration + overhead);
    work += cycles + overhead;
    in_order += duration;
    critical_path = std::max(critical_path, ends.back());
  }
  return in_order > kLeastGain * (std::max(critical_path, work / threads) + kMeetingCycles);
}

bool TryRunBranches(const Schedule& schedule, const JobGraph& graph, Frame& frame, RunContext& context) {
  std::exception_ptr failure;
  std::atomic<size_t> skip_from = SIZE_MAX;
  const auto attempt = [&](size_t time, auto work) {
    if (time >= skip_from.load(std::memory_order_relaxed)) return;
    try {
      work();
    } catch (...) {
      const std::lock_guard lock(context.records_mutex);
      if (time >= skip_from) return;
      failure = std::current_exception();
      skip_from = time;
    }
  };
  const auto poll = [&] { attempt(0, [&] { context.StopIfAsked(); }); };
  const auto run = [&](size_t time, kernels::Workers& workers, int thread) {
    const Step& step = schedule.steps[time];
    if (thread == 0) poll();
    attempt(time, [&] { frame.Run(step, workers, thread); });
    if (const int flags = TakeFaultFlags()) {
      const std::lock_guard lock(context.records_mutex);
      context.alarms.Add(step.node, flags);
    }
  };
  if (!context.TryRun({graph, run, poll})) return false;
  if (failure) std::rethrow_exception(failure);
  return true;
}

}  // namespace tensorsan
