#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "report/diff_report.h"
#include "report/html_report.h"
#include "session/session.h"

namespace tensorsan::python {

// The result of a check or a diff. It keeps the model and one run's inputs, since the page's plots cost
// another run, which is made only when someone asks for the page.
struct Report {
  std::string Text() const;
  std::string Json() const;
  std::string Sarif() const;
  std::string Html() const;

  std::shared_ptr<const Session> session;
  HtmlPage page;                              // Without its survey.
  std::optional<std::vector<Tensor>> inputs;  // To survey.
  std::optional<Comparison> comparison;
};

// `inputs` may be borrowed.
Report ReportOfRun(std::shared_ptr<const Session> session, const Outcome& outcome,
                   const std::vector<Tensor>& inputs);

}  // namespace tensorsan::python
