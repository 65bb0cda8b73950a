#include "cli/commands.h"
#include "formats/arrays/array_file.h"
#include "report/text_report.h"
#include "session/model_text.h"

namespace tensorsan {
namespace {

SampleSource SamplesOf(const Model& model, const Arguments& arguments, Console& console) {
  if (!arguments.inputs.empty()) {
    return {{Join(arguments.inputs)},
            [inputs = ReadInputs(model, arguments.inputs)](size_t) { return inputs; }};
  }
  if (arguments.data.empty()) return {};
  std::vector<std::string> skipped;
  SampleSource samples = SamplesIn(model, arguments.data, skipped);
  if (!skipped.empty()) {
    console.Note(Format("skipped for holding no array: {}{}", Printable(skipped[0]),
                        skipped.size() > 1 ? Format(" and {} more", skipped.size() - 1) : ""));
  }
  return samples;
}

}  // namespace

ExitStatus ConvertCommand(const Arguments& arguments, Console& console) {
  ConvertOptions options = arguments.convert;
  options.dims = ParseSizeSettings(arguments.dims);
  options.threads = arguments.session.threads;
  options.progress = [&](std::string_view activity, int64_t done, int64_t total) {
    total > 1 ? console.ProgressBar(activity, done, total) : console.Progress(activity);
  };
  console.Progress("reading the model");
  const Model model = LoadModel(arguments.model, {.signature = arguments.signature});
  options.samples = SamplesOf(model, arguments, console);
  const Conversion result = ConvertModel(model, arguments.output_file, options);
  if (result.generated)
    console.Note("no -i or --data was given, so seeded inputs were generated; real ones may need more range");
  if (!result.held_out)
    console.Note(
        "one sample leaves none to hold out, so other inputs may err far more: give more with --data");
  if (!arguments.json.empty()) console.WriteReport(arguments.json, ConversionAsJson(result));
  if (result.failure.empty()) {
    console.Print(ConversionAsText(result));
    return ExitStatus::kClean;
  }
  const Error error(ErrorKind::kInvalid, "nothing was written: " + result.failure, result.remedy);
  console.PrintError(ErrorAsText(error, console.error_palette()));
  return ExitStatus::kFinding;
}

}  // namespace tensorsan
