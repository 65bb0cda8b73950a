#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "cli/job.h"
#include "kernels/peak.h"
#include "report/profile_report.h"
#include "report/text_report.h"
#include "report/timing_report.h"
#include "session/samples.h"

namespace tensorsan {
namespace {

constexpr int kMostProfiledRuns = 5;

int64_t PeakResidentBytes() {
  // Unlike getrusage, this leaves out the memory of the process that started this one.
  std::ifstream status("/proc/self/status");
  int64_t kib = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kib) return kib * 1024;
  }
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

double PeakFlops(const Session& session) {
  const auto isa = std::ranges::find(kernels::AvailableIsas(), session.instruction_set(),
                                     [](kernels::Isa known) { return kernels::Name(known); });
  return kernels::MeasurePeakFlops(*isa, session.threads());
}

// Reading the clock at each step would distort the timed runs, so these are extra.
Profile FastestProfile(const Job& job, int runs) {
  Profile fastest;
  double fastest_ms = INFINITY;
  for (int run = 0; run < std::min(runs, kMostProfiledRuns); ++run) {
    Profile profile;
    const double ms = MillisecondsOf([&] { job.session->Run(job.inputs, {.profile = &profile}); });
    if (ms >= fastest_ms) continue;
    fastest = std::move(profile);
    fastest_ms = ms;
  }
  return fastest;
}

// Adds a series of runs on the job's inputs. False if a fault ends it.
bool TimeSeries(const Arguments& arguments, const Job& job, const std::string& sample, Timing& timing,
                Console& console) {
  CheckOptions options = arguments.check;
  options.mute = true;
  const int untimed = timing.series.empty() ? kWarmUpRuns : 1;
  Timing::Series& series = timing.series.emplace_back(Timing::Series{.sample = sample});
  for (int run = 0; run < untimed + arguments.runs; ++run) {
    Outcome outcome;
    const double ms = MillisecondsOf([&] {
      outcome = arguments.checked ? job.session->Check(job.inputs, options) : job.session->Run(job.inputs);
    });
    if (StatusOf(outcome) != ExitStatus::kClean) {
      for (Finding& finding : outcome.findings) finding.sample = sample;
      console.PrintError(FindingsAsText(outcome.findings, console.error_palette()));
      return false;
    }
    if (run == 0) series.first_ms = ms;
    if (run < untimed) continue;
    series.times_ms.push_back(ms);
    if (outcome.diagnosed) ++timing.diagnosed_runs;
  }
  return true;
}

// Leaves the last sample in the job.
bool TimeSamples(const Arguments& arguments, Job& job, Timing& timing, Console& console) {
  const Model& model = job.session->model();
  const std::vector<Sample> samples = ListSamples(model, arguments.data).samples;
  for (size_t i = 0; i < samples.size(); ++i) {
    console.ProgressBar("timing", i, samples.size());
    job.inputs = ReadSample(model, samples[i]);
    try {
      if (!TimeSeries(arguments, job, samples[i].path, timing, console)) return false;
    } catch (const Error& error) {
      throw error.Within("sample " + Printable(samples[i].path));
    }
  }
  return true;
}

}  // namespace

ExitStatus BenchCommand(const Arguments& arguments, Console& console) {
  Job job = PrepareJob(arguments, console);
  Timing timing = {.threads = job.session->threads(),
                   .instruction_set = job.session->instruction_set(),
                   .checked = arguments.checked,
                   .load_ms = job.load_ms};
  console.Progress("timing");
  const bool clean = arguments.data.empty() ? TimeSeries(arguments, job, "", timing, console)
                                            : TimeSamples(arguments, job, timing, console);
  if (!clean) return ExitStatus::kFinding;
  timing.peak_memory_bytes = PeakResidentBytes();

  if (arguments.profile || !arguments.trace.empty()) {
    const Profile profile = FastestProfile(job, arguments.runs);
    timing.peak_flops = PeakFlops(*job.session);
    if (arguments.profile) console.Print(ProfileAsText(profile, timing.peak_flops) + "\n");
    if (!arguments.trace.empty())
      console.WriteReport(arguments.trace, ProfileAsTrace(profile, timing.peak_flops));
  }
  console.Print(TimingAsText(timing));
  if (timing.diagnosed_runs > 0) {
    console.Note(Format("{} saw a possible fault and ran again node by node, which the times include",
                        Counted(timing.diagnosed_runs, "run")));
  }
  if (!arguments.json.empty()) console.WriteReport(arguments.json, TimingAsJson(timing));
  return ExitStatus::kClean;
}

}  // namespace tensorsan
