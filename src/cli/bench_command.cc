#include <algorithm>
#include <cmath>

#include "cli/job.h"
#include "report/profile_report.h"
#include "report/table.h"
#include "report/text_report.h"

namespace tensorsan {
namespace {

constexpr int kWarmUpRuns = 3;
constexpr int kMostProfiledRuns = 5;

struct Timing {
  double first_ms = 0;
  double min_ms = 0;
  double median_ms = 0;
  double max_ms = 0;
  int diagnosed_runs = 0;
};

Timing TimingOf(const std::vector<double>& all) {
  std::vector<double> times(all.begin() + kWarmUpRuns, all.end());
  std::ranges::sort(times);
  return {all[0], times.front(), (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2, times.back()};
}

// Reading the clock at each step would distort the timed runs, so these are extra.
Profile FastestProfile(const Job& job, int runs) {
  Profile fastest;
  double fastest_ms = INFINITY;
  for (int run = 0; run < std::min(runs, kMostProfiledRuns); ++run) {
    Profile profile;
    const double ms = MillisecondsOf([&] { job.session->Run(job.inputs, &profile); });
    if (ms >= fastest_ms) continue;
    fastest = std::move(profile);
    fastest_ms = ms;
  }
  return fastest;
}

std::string TimingAsText(const Arguments& arguments, const Job& job, const Timing& timing) {
  const auto ms = [](double value) { return Format("{:.3f} ms", value); };
  const TableRows rows = {{"median", ms(timing.median_ms)},
                          {"min", ms(timing.min_ms)},
                          {"max", ms(timing.max_ms)},
                          {"load", ms(job.load_ms)},
                          {"first run", ms(timing.first_ms)}};
  return Format("{} after {} to warm up, {}, {}\n{}",
                Counted(arguments.runs, arguments.checked ? "checked run" : "run"), kWarmUpRuns,
                Counted(job.session->threads(), "thread"), job.session->instruction_set(),
                FormatTable(rows, "<>"));
}

std::string TimingAsJson(const Arguments& arguments, const Job& job, const Timing& timing) {
  return Format(
      R"({{"version": 1, "median_ms": {:.6f}, "min_ms": {:.6f}, "max_ms": {:.6f}, "load_ms": {:.6f}, )"
      R"("first_run_ms": {:.6f}, "threads": {}, "runs": {}, "check": {}, "diagnosed_runs": {}, )"
      R"("instruction_set": "{}"}})"
      "\n",
      timing.median_ms, timing.min_ms, timing.max_ms, job.load_ms, timing.first_ms, job.session->threads(),
      arguments.runs, arguments.checked, timing.diagnosed_runs, job.session->instruction_set());
}

}  // namespace

ExitStatus BenchCommand(const Arguments& arguments, Console& console) {
  const Job job = PrepareJob(arguments, console);
  console.Progress("timing");
  CheckOptions options = arguments.check;
  options.mute = true;
  std::vector<double> times;
  int diagnosed = 0;
  for (int run = 0; run < kWarmUpRuns + arguments.runs; ++run) {
    Outcome outcome;
    times.push_back(MillisecondsOf([&] {
      outcome = arguments.checked ? job.session->Check(job.inputs, options) : job.session->Run(job.inputs);
    }));
    if (StatusOf(outcome) != ExitStatus::kClean) {
      console.PrintError(FindingsAsText(outcome.findings, console.error_palette()));
      return ExitStatus::kFinding;
    }
    if (outcome.diagnosed && run >= kWarmUpRuns) ++diagnosed;
  }
  Timing timing = TimingOf(times);
  timing.diagnosed_runs = diagnosed;
  if (arguments.profile) console.Print(ProfileAsText(FastestProfile(job, arguments.runs)) + "\n");
  console.Print(TimingAsText(arguments, job, timing));
  if (diagnosed > 0) {
    console.Note(Format("{} saw a possible fault and ran again node by node, which the times include",
                        Counted(diagnosed, "run")));
  }
  if (!arguments.json.empty()) console.WriteReport(arguments.json, TimingAsJson(arguments, job, timing));
  return ExitStatus::kClean;
}

}  // namespace tensorsan
