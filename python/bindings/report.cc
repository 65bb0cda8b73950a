#include "report.h"

#include "cli/command_line.h"
#include "report/headroom_report.h"
#include "report/json_report.h"
#include "report/loss_scale_report.h"
#include "report/names.h"
#include "report/proof_report.h"
#include "report/sarif_report.h"
#include "report/text_report.h"
#include "session/survey.h"
#include "tensor/cache.h"

namespace tensorsan::python {

std::string Report::Text() const {
  constexpr size_t kLeastHeadroomShown = 5;
  if (comparison) return ComparisonAsText(*comparison);
  const CheckReport& report = page.report;
  std::string text = ParagraphsAsText(report.findings);
  if (!report.headroom.empty()) text += HeadroomAsText(report.headroom, kLeastHeadroomShown) + "\n";
  if (report.loss_scales) text += LossScalesAsText(*report.loss_scales) + "\n";
  if (report.proof) text += ProofAsText(*report.proof) + "\n";
  return report.runs > 0 ? text + TallyAsText(report.findings, report.suppressed.size()) : text;
}

std::string Report::Json() const {
  return comparison ? ComparisonAsJson(*comparison) : ReportAsJson(page.report);
}

std::string Report::Sarif() const { return ReportAsSarif(page.report, session->model().path, Version()); }

std::string Report::Html() const {
  constexpr size_t kPairsOnPage = 200;
  HtmlPage whole = page;
  if (inputs) {
    whole.survey = SurveyLayers(*session, *inputs);
    whole.survey.sample = page.survey.sample;
  }
  if (!page.report.headroom.empty()) {
    whole.limits = page.report.headroom[0].type;
    whole.facts.insert(whole.facts.begin(), Format("in {}", ShortName(whole.limits)));
  }
  if (comparison) {
    whole.tables = {{"Outputs", OutputErrors(*comparison), std::string(kOutputAlignment)},
                    {"Worst pairs", WorstPairs(*comparison, kPairsOnPage), std::string(kPairAlignment)}};
    if (!comparison->layers.empty())
      whole.tables.push_back(
          {"Worst layers", WorstLayers(*comparison, kPairsOnPage), std::string(kLayerAlignment)});
  }
  return PageAsHtml(session->model(), whole);
}

Report ReportOfRun(std::shared_ptr<const Session> session, const Outcome& outcome,
                   const std::vector<Tensor>& inputs) {
  Report report{std::move(session)};
  report.page = {.title = "run " + report.session->model().path,
                 .report = {.findings = outcome.findings, .headroom = outcome.headroom}};
  report.inputs.emplace();
  for (const Tensor& input : inputs) report.inputs->push_back(input ? Dense(input).Clone() : Tensor());
  return report;
}

}  // namespace tensorsan::python
