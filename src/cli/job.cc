#include "cli/job.h"

#include <algorithm>

#include "formats/arrays/array_file.h"
#include "sanitize/simulation.h"
#include "session/generated_inputs.h"
#include "session/model_text.h"

namespace tensorsan {
namespace {

void AnnounceGenerated(const Model& model, const std::vector<Tensor>& inputs, Console& console) {
  constexpr size_t kMostNamed = 8;
  std::vector<std::string> named;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) named.push_back(Format("{} {}", Quoted(model.inputs[i].name), Describe(inputs[i])));
  }
  if (named.empty()) return;
  if (named.size() > kMostNamed + 1) {
    named[kMostNamed] = Format("and {} more", named.size() - kMostNamed);
    named.resize(kMostNamed + 1);
  }
  console.Note("no -i was given, so seeded inputs were generated: " + Join(named));
}

}  // namespace

Job PrepareJob(const Arguments& arguments, Console& console) {
  const bool has_samples = !arguments.inputs.empty() || !arguments.data.empty();
  if (has_samples && !arguments.dims.empty() && arguments.fuzz == 0) {
    throw Error(ErrorKind::kInvalid,
                Format("--dim sizes generated inputs, but {} gives real ones",
                       arguments.data.empty() ? "-i" : "--data"),
                "leave out one of the two");
  }
  const SizeSettings settings = ParseSizeSettings(arguments.dims);
  Job job;
  Model model;
  console.Progress("reading the model");
  job.load_ms =
      MillisecondsOf([&] { model = LoadModel(arguments.model, {.signature = arguments.signature}); });
  if (arguments.check.as != ElementType::kUnknown && HasNarrowFloats(model)) {
    console.Note("--as changes nothing: the model has 16-bit floats, so it is checked in its own types");
  }
  if (!has_samples && !Searches(arguments)) {
    job.inputs = GenerateInputs(model, settings);
    AnnounceGenerated(model, job.inputs, console);
  } else if (!arguments.inputs.empty()) {
    job.inputs = ReadInputs(model, arguments.inputs);
  }
  console.Progress("compiling");
  job.load_ms +=
      MillisecondsOf([&] { job.session = std::make_unique<Session>(std::move(model), arguments.session); });
  return job;
}

ExitStatus StatusOf(const Outcome& outcome) {
  const bool harmed = std::ranges::count(outcome.findings, Severity::kError, &Finding::severity) > 0;
  return harmed ? ExitStatus::kFinding : ExitStatus::kClean;
}

}  // namespace tensorsan
