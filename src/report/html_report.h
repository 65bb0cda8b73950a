#pragma once

#include <string>
#include <vector>

#include "report/check_report.h"
#include "report/layer_survey.h"
#include "report/table.h"

namespace tensorsan {

// All its text is plain: the page escapes it.
struct HtmlPage {
  struct Table {
    std::string title;
    TableRows rows;         // The first holds the headings.
    std::string alignment;  // As for FormatTable.
  };

  std::string title;               // "check model.onnx".
  std::vector<std::string> facts;  // Short phrases under the title, such as "as fp16".
  CheckReport report;
  LayerSurvey survey;  // From SurveyLayers of session/survey.h. Without it, the page has no plots.
  ElementType limits = ElementType::kF16;  // The type whose range the plots show.
  std::vector<Table> tables;               // Further sections, after the findings.
};

// One page that needs no other file and no network. The findings and the survey are those of `model`.
std::string PageAsHtml(const Model& model, const HtmlPage& page);

}  // namespace tensorsan
