#include "cli/job.h"
#include "report/json_report.h"
#include "report/text_report.h"

namespace tensorsan {

ExitStatus CheckCommand(const Arguments& arguments, Console& console) {
  const Job job = PrepareJob(arguments, console);
  console.Progress("checking");
  const Outcome outcome = job.session->Check(job.inputs, arguments.check);
  console.Print(outcome.diagnosed
                    ? "the tuned path saw a possible fault, so the model ran again node by node\n"
                    : "the tuned path was clean\n");
  if (!outcome.findings.empty()) console.Print("\n");
  console.Print(FindingsAsText(outcome.findings, console.output_palette()));
  if (!arguments.json.empty()) console.WriteJson(arguments.json, FindingsAsJson(outcome.findings));
  return StatusOf(outcome);
}

}  // namespace tensorsan
