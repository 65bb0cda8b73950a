#include <algorithm>
#include <filesystem>

#include "cli/check_runs.h"
#include "cli/command_line.h"
#include "report/headroom_report.h"
#include "report/html_report.h"
#include "report/json_report.h"
#include "report/loss_scale_report.h"
#include "report/names.h"
#include "report/proof_report.h"
#include "report/sarif_report.h"
#include "report/text_report.h"
#include "session/repro.h"
#include "session/suppressions.h"
#include "session/survey.h"

namespace tensorsan {
namespace {

constexpr size_t kLeastHeadroomShown = 5;
constexpr int64_t kMostRepros = 4;

int64_t ErrorCount(const CheckReport& report) {
  return std::ranges::count(report.findings, Severity::kError, &Finding::severity);
}

std::string ReportAsText(const Arguments& arguments, const CheckReport& report, const Palette& palette) {
  std::string text = ParagraphsAsText(report.findings, palette);
  if (!report.headroom.empty()) {
    text +=
        HeadroomAsText(report.headroom, arguments.all_headroom ? SIZE_MAX : kLeastHeadroomShown, palette) +
        "\n";
  }
  if (report.loss_scales) text += LossScalesAsText(*report.loss_scales, palette) + "\n";
  if (report.proof) text += ProofAsText(*report.proof, palette) + (report.runs > 0 ? "\n" : "");
  if (!text.empty()) text.insert(0, "\n");
  return report.runs > 0 ? text + TallyAsText(report.findings, report.suppressed.size(), palette) + "\n"
                         : text;
}

HtmlPage PageOf(const Arguments& arguments, const Job& job, const CheckRuns& runs,
                const CheckReport& report) {
  HtmlPage page{.title = "check " + arguments.model, .facts = runs.facts(), .report = report};
  if (!report.headroom.empty()) {
    page.limits = report.headroom[0].type;
    page.facts.insert(page.facts.begin(), Format("in {}", ShortName(page.limits)));
  }
  if (report.runs > 0) {
    const MergedRuns::Run& run =
        ErrorCount(report) > 0 ? runs.merged().RunOf(report.findings[0]) : runs.merged().TightestRun();
    page.survey = SurveyLayers(*job.session, run.inputs);
    page.survey.sample = run.name;
  }
  return page;
}

std::string ReproFolder(const Arguments& arguments, int64_t error) {
  return error == 0 ? arguments.repro
                    : (std::filesystem::path(arguments.repro) / Format("error-{}", error + 1)).string();
}

void WriteRepros(const Arguments& arguments, const Job& job, const MergedRuns& merged,
                 const CheckReport& report, Console& console) {
  const int64_t errors = ErrorCount(report);
  if (errors == 0) console.Note("there is no error, so --repro wrote nothing");
  for (int64_t i = 0; i < std::min(errors, kMostRepros); ++i) {
    const Finding& finding = report.findings[i];
    if (finding.other) {
      console.Note(
          Format("the race at {} is in the file's edges, and needs no repro", Quoted(finding.origin.name)));
      RemoveRepro(ReproFolder(arguments, i));
      continue;
    }
    const std::vector<Tensor>& inputs = merged.RunOf(finding).inputs;
    console.Progress("shrinking");
    // A fuzzed case is on no disk, so it is saved whole beside the repro, which has only what the fault
    // needs.
    const Repro repro = WriteRepro(*job.session, inputs, arguments.check, finding, ReproFolder(arguments, i),
                                   /*save_case=*/CheckRuns::IsFuzzed(finding));
    console.Print(Format("repro of {} in {}, with {} of {}\n  there, run: {}\n", Quoted(finding.origin.name),
                         Printable(repro.folder), repro.nodes, Counted(repro.original_nodes, "node"),
                         Printable(repro.command)));
    if (!repro.case_folder.empty()) {
      console.Print(Format("  the whole model's inputs: --data {}\n", Printable(repro.case_folder)));
    }
  }
  for (int64_t i = errors; errors > 0 && i < kMostRepros; ++i) RemoveRepro(ReproFolder(arguments, i));
  if (errors > kMostRepros) console.Note(Format("only the first {} errors get a repro", kMostRepros));
}

}  // namespace

ExitStatus CheckCommand(const Arguments& arguments, Console& console) {
  if (!arguments.ranges.empty() && !Searches(arguments)) {
    throw Error(ErrorKind::kInvalid, "--range bounds the inputs of a search", "add --fuzz N or --prove");
  }
  std::vector<Suppression> suppressions;
  if (!arguments.suppressions.empty()) suppressions = ReadSuppressions(arguments.suppressions);
  const Job job = PrepareJob(arguments, console);
  CheckRuns runs(arguments, job, console);
  CheckReport report = runs.Run();
  const std::vector<Suppression> unused = Suppress(suppressions, report);

  console.Print(ReportAsText(arguments, report, console.output_palette()));
  for (const Suppression& entry : unused) console.Note(Printable(entry.place) + " matched no finding");
  if (arguments.all_headroom && report.headroom.empty()) {
    console.Note("no run had 16-bit floats, so there is no headroom; try --as fp16");
  }
  if (!arguments.json.empty()) console.WriteReport(arguments.json, ReportAsJson(report));
  if (!arguments.sarif.empty())
    console.WriteReport(arguments.sarif, ReportAsSarif(report, arguments.model, Version()));
  if (!arguments.html.empty()) {
    console.Progress("measuring the layers");
    console.WriteReport(arguments.html,
                        PageAsHtml(job.session->model(), PageOf(arguments, job, runs, report)));
  }
  if (!arguments.repro.empty()) {
    WriteRepros(arguments, job, runs.merged(), report, console);
  } else if (ErrorCount(report) > 0 && std::ranges::any_of(report.findings, CheckRuns::IsFuzzed)) {
    console.Note("the same command gives the same cases; add --repro DIR to save the failing inputs");
  }
  return ErrorCount(report) > 0 ? ExitStatus::kFinding : ExitStatus::kClean;
}

}  // namespace tensorsan
