#include <map>

#include "cli/commands.h"
#include "formats/arrays/array_file.h"
#include "report/table.h"
#include "report/text_report.h"
#include "session/model_text.h"
#include "session/optimize.h"

namespace tensorsan {
namespace {

std::string BeforeAndAfter(const ModelCensus& before, const ModelCensus& after) {
  std::map<std::string, std::pair<int64_t, int64_t>> counts;
  for (const auto& [op, count] : before.operators) counts[op].first = count;
  for (const auto& [op, count] : after.operators) counts[op].second = count;
  TableRows rows = {{"", "before", "after", "change"}};
  const auto add = [&](const std::string& name, int64_t first, int64_t second) {
    rows.push_back({name, Format("{}", first), Format("{}", second),
                    first == second ? "" : Format("{:+}", second - first)});
  };
  for (const auto& [op, count] : counts) add(op, count.first, count.second);
  add("all nodes", before.nodes, after.nodes);
  const auto bytes = [](const ModelCensus& census) {
    return FormatBytes(static_cast<double>(census.weight_bytes));
  };
  rows.push_back({"weights", bytes(before), bytes(after), ""});
  rows.push_back(
      {"opset", before.opset > 0 ? Format("{}", before.opset) : "none", Format("{}", after.opset), ""});
  return FormatTable(rows, "<>>>", "");
}

}  // namespace

ExitStatus OptCommand(const Arguments& arguments, Console& console) {
  OptimizeOptions options{.dims = ParseSizeSettings(arguments.dims),
                          .disabled_passes = arguments.disabled_passes,
                          .print_after = arguments.print_after,
                          .tolerance = arguments.opt_tolerance,
                          .threads = arguments.session.threads};
  options.print = [&](std::string_view pass, const Graph& graph) {
    const PrintOptions brief{.elide_large_constants = true, .origins = OriginDetail::kNames};
    console.Print(Format("// after {}\n{}", pass, PrintGraph(graph, brief)));
  };
  console.Progress("reading the model");
  const Model model = LoadModel(arguments.model, {.signature = arguments.signature});
  if (!arguments.inputs.empty()) options.inputs = ReadInputs(model, arguments.inputs);
  console.Progress("simplifying and verifying");
  const Optimization result = OptimizeModel(model, arguments.output_file, options);
  if (!result.mismatch.empty()) {
    const Error error(
        ErrorKind::kInvalid, Format("nothing was written, since the results differ: {}", result.mismatch),
        "--disable-pass finds the pass that changes them; if it is only rounding, raise --tolerance");
    console.PrintError(ErrorAsText(error, console.error_palette()));
    return ExitStatus::kFinding;
  }
  console.Print(BeforeAndAfter(result.before, result.after));
  console.Print(Format(
      "verified on {} of {} inputs: the largest error is {:.2g} of an output's largest value\nwrote {}\n",
      Counted(result.samples, "set"), arguments.inputs.empty() ? "generated" : "given", result.error,
      Printable(Join(result.files, " and "))));
  return ExitStatus::kClean;
}

}  // namespace tensorsan
