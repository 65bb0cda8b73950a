#include "cli/job.h"
#include "formats/arrays/array_folder.h"
#include "report/html_report.h"
#include "session/diff.h"
#include "session/model_text.h"
#include "session/survey.h"

namespace tensorsan {
namespace {

constexpr size_t kPairsOnPage = 200;

// The job is that of the model whose nodes the findings name.
struct Diff {
  Job job;
  Comparison comparison;
};

Diff DiffModels(const Arguments& arguments, Console& console) {
  const Job first = PrepareJob(arguments, console);
  console.Progress("reading the second model");
  Diff diff;
  diff.job.session = std::make_unique<Session>(LoadModel(arguments.other_model), arguments.session);
  diff.job.inputs = InputsForOther(first.session->model(), first.inputs, diff.job.session->model());
  console.Progress("comparing");
  diff.comparison = CompareModels(*first.session, *diff.job.session, first.inputs, arguments.check.tolerance);
  return diff;
}

Diff DiffAgainstDump(const Arguments& arguments, Console& console) {
  console.Progress("reading the dump");
  const std::vector<NamedTensor> dump = ReadArrayFolder(arguments.against);
  Diff diff;
  if (arguments.inputs.empty()) {
    Model model = LoadModel(arguments.model, {.signature = arguments.signature});
    diff.job.inputs = InputsInDump(model, dump);
    if (diff.job.inputs.size() != model.inputs.size()) {
      throw Error(ErrorKind::kInvalid,
                  Format("{} does not hold all the model's inputs", Printable(arguments.against)),
                  "give the inputs that the other runtime had with -i, or dump them too");
    }
    diff.job.session = std::make_unique<Session>(std::move(model), arguments.session);
  } else {
    diff.job = PrepareJob(arguments, console);
  }
  console.Progress("comparing");
  diff.comparison = CompareWithDump(*diff.job.session, diff.job.inputs, dump, arguments.check.tolerance);
  return diff;
}

std::string DiffAsHtml(const Arguments& arguments, const Diff& diff) {
  const Comparison& comparison = diff.comparison;
  HtmlPage page;
  page.title = arguments.against.empty() ? Format("diff {} {}", arguments.model, arguments.other_model)
                                         : Format("diff {} --against {}", arguments.model, arguments.against);
  page.facts = {PairingSummary(comparison), "tolerance " + ErrorAsPercent(arguments.check.tolerance)};
  page.report.findings = comparison.findings;
  page.survey = SurveyLayers(*diff.job.session, diff.job.inputs);
  page.tables = {{"Outputs", OutputErrors(comparison), std::string(kOutputAlignment)},
                 {"Worst pairs", WorstPairs(comparison, kPairsOnPage), std::string(kPairAlignment)}};
  if (!comparison.layers.empty())
    page.tables.push_back(
        {"Worst layers", WorstLayers(comparison, kPairsOnPage), std::string(kLayerAlignment)});
  return PageAsHtml(diff.job.session->model(), page);
}

}  // namespace

ExitStatus DiffCommand(const Arguments& arguments, Console& console) {
  if (arguments.other_model.empty() == arguments.against.empty()) {
    throw Error(ErrorKind::kInvalid, "diff compares a model with one other thing",
                "give either a second model, or --against DIR");
  }
  const Diff diff =
      arguments.against.empty() ? DiffModels(arguments, console) : DiffAgainstDump(arguments, console);
  console.Print(ComparisonAsText(diff.comparison, console.output_palette()));
  if (!arguments.json.empty()) console.WriteReport(arguments.json, ComparisonAsJson(diff.comparison));
  if (!arguments.html.empty()) console.WriteReport(arguments.html, DiffAsHtml(arguments, diff));
  return StatusOf({.findings = diff.comparison.findings});
}

}  // namespace tensorsan
