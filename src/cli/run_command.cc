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

  const Model& model = job.session->model();
  std::vector<NamedTensor> outputs;
  TableRows rows;
  TableRows empty_rows;
  bool finite = true;
  for (const WholePort& output : WholeOutputs(model)) {
    if (output.is_state) continue;
    const std::vector<NamedTensor> arrays = ArraysOf(model, output, outcome.outputs);
    if (arrays.empty()) {
      empty_rows.push_back({std::string(output.name), DescribeType(output, model.outputs),
                            IsPresent(output, outcome.outputs) ? "no items" : "no value"});
    }
    for (const auto& [name, tensor] : arrays) {
      outputs.push_back({name, tensor});
      const TensorSummary summary = Summarize(tensor);
      rows.push_back({name, Describe(tensor), summary.text});
      finite &= summary.finite;
    }
  }
  if (!arguments.output_folder.empty()) {
    const std::vector<std::string> paths = WriteOutputs(arguments.output_folder, outputs);
    for (size_t i = 0; i < paths.size(); ++i) rows[i].push_back("-> " + paths[i]);
  }
  rows.insert(rows.end(), empty_rows.begin(), empty_rows.end());
  console.Print(FormatTable(rows, "<<<<", ""));
  if (!finite) console.Note("an output holds NaN or infinity; `tensorsan check` finds where it is born");
  return ExitStatus::kClean;
}

}  // namespace tensorsan
