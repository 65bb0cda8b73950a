#include "cli/job.h"
#include "formats/arrays/array_file.h"
#include "report/table.h"
#include "report/tensor_summary.h"
#include "report/text_report.h"

namespace tensorsan {

ExitStatus RunCommand(const Arguments& arguments, Console& console) {
  const Job job = PrepareJob(arguments, console);
  console.Progress("running");
  const Outcome outcome = job.session->Run(job.inputs);
  if (StatusOf(outcome) != ExitStatus::kClean) {
    console.PrintError(FindingsAsText(outcome.findings, console.error_palette()));
    return ExitStatus::kFinding;
  }

  std::vector<NamedTensor> outputs;
  TableRows rows;
  bool finite = true;
  for (size_t i = 0; i < outcome.outputs.size(); ++i) {
    const std::string& name = job.session->model().outputs[i].name;
    const Tensor& tensor = outcome.outputs[i];
    outputs.push_back({name, tensor});
    const TensorSummary summary = Summarize(tensor);
    rows.push_back({name, Describe(tensor), summary.text});
    finite &= summary.finite;
  }
  if (!arguments.output_folder.empty()) {
    const std::vector<std::string> paths = WriteOutputs(arguments.output_folder, outputs);
    for (size_t i = 0; i < paths.size(); ++i) rows[i].push_back("-> " + paths[i]);
  }
  console.Print(FormatTable(rows, "<<<<", ""));
  if (!finite) console.Note("an output holds NaN or infinity; `tensorsan check` finds where it is born");
  return ExitStatus::kClean;
}

}  // namespace tensorsan
