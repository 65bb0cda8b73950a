#include "cli/job.h"
#include "report/headroom_report.h"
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
  const Palette& palette = console.output_palette();
  console.Print(ParagraphsAsText(outcome.findings, palette));
  if (!outcome.headroom.empty()) {
    console.Print(HeadroomAsText(outcome.headroom, arguments.all_headroom ? SIZE_MAX : 5, palette) + "\n");
  }
  console.Print(TallyAsText(outcome.findings, 0, palette) + "\n");
  if (!arguments.json.empty())
    console.WriteJson(arguments.json, ReportAsJson({outcome.findings, {}, outcome.headroom}));
  return StatusOf(outcome);
}

}  // namespace tensorsan
