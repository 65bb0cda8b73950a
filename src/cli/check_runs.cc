#include "cli/check_runs.h"

#include "session/fuzz.h"
#include "session/samples.h"

namespace tensorsan {
namespace {

constexpr std::string_view kFuzzPrefix = "fuzz case ";

int64_t OneIfFailed(const Outcome& outcome) { return StatusOf(outcome) == ExitStatus::kFinding ? 1 : 0; }

}  // namespace

CheckReport CheckRuns::Run() {
  const Model& model = job_.session->model();
  // So that a misspelt range is refused before the work.
  if (!arguments_.ranges.empty()) ResolveRanges(model, arguments_.ranges, {});
  const std::vector<std::vector<Tensor>> samples = arguments_.data.empty() ? CheckInputs() : CheckFolder();
  if (!Searches(arguments_)) return merged_.Report(model);

  const InputRanges ranges = ResolveRanges(model, arguments_.ranges, samples);
  console_.Print(Format("{}\n{}", console_.output_palette().Bold("input ranges"), RangesAsText(ranges)));
  if (arguments_.fuzz > 0) CheckFuzzed(samples, ranges);
  CheckReport report = merged_.Report(model);
  for (const InputRange& range : ranges) {
    if (range.source != InputRange::Source::kDefault)
      report.ranges.push_back({range.name, range.low, range.high});
  }
  if (arguments_.prove) {
    console_.Progress("proving");
    report.proof = Prove(model, IntervalsOf(ranges), arguments_.check.as, arguments_.check.clamp);
  }
  return report;
}

bool CheckRuns::IsFuzzed(const Finding& finding) { return finding.sample.starts_with(kFuzzPrefix); }

std::vector<std::vector<Tensor>> CheckRuns::CheckInputs() {
  if (arguments_.inputs.empty() && Searches(arguments_)) return {};
  console_.Progress("checking");
  const Outcome outcome = job_.session->Check(job_.inputs, arguments_.check);
  merged_.Add({arguments_.fuzz > 0 ? "the inputs of -i" : "", job_.inputs}, outcome);
  facts_.push_back(arguments_.inputs.empty() ? "generated inputs" : Join(arguments_.inputs));
  console_.Print(outcome.diagnosed
                     ? "the tuned path saw a possible fault, so the model ran again node by node\n"
                     : "the tuned path was clean\n");
  return {job_.inputs};
}

std::vector<std::vector<Tensor>> CheckRuns::CheckFolder() {
  const Model& model = job_.session->model();
  const auto [samples, skipped] = ListSamples(model, arguments_.data);
  if (!skipped.empty()) {
    console_.Note(Format("skipped for holding no array: {}{}", Printable(skipped[0]),
                         skipped.size() > 1 ? Format(" and {} more", skipped.size() - 1) : ""));
  }
  // A bad sample should not end an hour of checking, so all are read once beforehand.
  SampleDigest digest;
  for (size_t i = 0; i < samples.size(); ++i) {
    console_.ProgressBar("reading", i, samples.size());
    const std::vector<Tensor> inputs = ReadSample(model, samples[i]);
    if (Searches(arguments_)) digest.Add(inputs);
  }
  int64_t failed = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    console_.ProgressBar("checking", i, samples.size());
    const MergedRuns::Run run{samples[i].path, ReadSample(model, samples[i])};
    try {
      const Outcome outcome = job_.session->Check(run.inputs, arguments_.check);
      merged_.Add(run, outcome);
      failed += OneIfFailed(outcome);
    } catch (const Error& error) {
      throw error.Within("sample " + Printable(run.name));
    }
  }
  Conclude(Format("{} of {}", Counted(std::ssize(samples), "sample"), Printable(arguments_.data)), failed);
  return digest.Samples();
}

void CheckRuns::CheckFuzzed(const std::vector<std::vector<Tensor>>& samples, const InputRanges& ranges) {
  const FuzzOptions options{arguments_.fuzz, static_cast<uint64_t>(arguments_.seed),
                            ParseSizeSettings(arguments_.dims)};
  int64_t cases = 0;
  int64_t failed = 0;
  console_.ProgressBar("fuzzing", 0, options.runs);
  Fuzz(*job_.session, samples, ranges, arguments_.check, options,
       [&](int64_t number, const std::string& description, const std::vector<Tensor>& inputs,
           const Outcome& outcome) {
         merged_.Add({Format("{}{}: {}", kFuzzPrefix, number, description), inputs}, outcome);
         failed += OneIfFailed(outcome);
         console_.ProgressBar("fuzzing", ++cases, options.runs);
       });
  Conclude(Format("{} of seed {}", Counted(cases, "fuzz case"), options.seed), failed);
}

void CheckRuns::Conclude(const std::string& fact, int64_t failed) {
  facts_.push_back(fact);
  console_.Print(Format("checked {}: {} with an error\n", fact, failed));
}

}  // namespace tensorsan
