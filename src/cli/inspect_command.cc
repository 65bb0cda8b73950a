#include <array>

#include "cli/commands.h"
#include "cli/placement_text.h"
#include "formats/containers.h"
#include "report/table.h"
#include "session/model_text.h"
#include "session/summary.h"

namespace tensorsan {
namespace {

// "25.6 M".
std::string WithPrefix(double number) {
  constexpr std::array kPrefixes = {"", " k", " M", " G", " T", " P"};
  size_t prefix = 0;
  for (; number >= 999.5 && prefix + 1 < kPrefixes.size(); number /= 1000) ++prefix;
  return Format("{:.3g}{}", number, kPrefixes[prefix]);
}

std::string WithCommas(int64_t number) {
  std::string text = Format("{}", number);
  for (int64_t at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(at, ",");
  return text;
}

std::string DescribeFlops(const ModelSummary& summary) {
  const std::string sizes =
      Join(summary.sizes, ", ", [](const auto& size) { return Format("{}={}", size.first, size.second); });
  const std::string condition = sizes.empty() ? "" : " at " + sizes;
  if (!summary.trace.fits) return "unknown: the shapes do not fit" + condition;
  return (summary.trace.flops_complete ? "" : "at least ") + WithPrefix(summary.trace.flops) + condition;
}

std::string PortTable(const std::vector<WholePort>& wholes, const std::vector<Port>& ports,
                      const Values& values) {
  TableRows rows;
  for (const WholePort& whole : wholes) {
    const Port& port = ports[whole.first];
    const TensorType& inferred = values[whole.first]->type;
    const bool is_vague = whole.container == nullptr && !port.declared.shape && inferred;
    rows.push_back({std::string(whole.name), is_vague ? Describe(inferred) : DescribeType(whole, ports),
                    whole.is_state       ? "state"
                    : port.default_value ? "has a default"
                                         : ""});
  }
  return FormatTable(rows, "<<<");
}

std::string SummaryAsText(const Model& model, const ModelSummary& summary, const Palette& palette) {
  TableRows operators;
  int64_t nodes = 0;
  for (const auto& [name, count] : summary.operators) {
    operators.push_back({WithCommas(count), name});
    nodes += count;
  }
  TableRows facts = {
      {"format", model.producer.empty() ? model.format : Format("{}, from {}", model.format, model.producer)},
      {"nodes", WithCommas(nodes)},
      {"parameters", Format("{} ({})", WithCommas(summary.parameters),
                            FormatBytes(static_cast<double>(summary.parameter_bytes)))},
      {"FLOPs", DescribeFlops(summary)}};
  if (!model.signatures.empty()) facts.push_back({"signatures", Join(model.signatures)});
  const auto section = [&](std::string_view title, const std::string& body) {
    return Format("{}\n{}", palette.Bold(title), body.empty() ? "  none\n" : body);
  };
  return section(Printable(model.path), FormatTable(facts, "<<")) +
         section("inputs", PortTable(WholeInputs(model), model.inputs, model.graph->arguments())) +
         section("outputs", PortTable(WholeOutputs(model), model.outputs, model.graph->outputs())) +
         section("operators", FormatTable(operators, "><"));
}

}  // namespace

ExitStatus InspectCommand(const Arguments& arguments, Console& console) {
  if (arguments.brief && !arguments.ir && !arguments.lowered) {
    throw Error(ErrorKind::kInvalid, "--brief shortens the listing of --ir", "add --ir");
  }
  const std::string& devices = arguments.session.devices;
  if (!devices.empty() && !arguments.placement && !arguments.lowered) {
    throw Error(ErrorKind::kInvalid, "--devices changes only a compiled model",
                "add --placement or --lowered");
  }
  const SizeSettings settings = ParseSizeSettings(arguments.dims);
  console.Progress("reading the model");
  Model model = LoadModel(arguments.model, {.signature = arguments.signature});
  if (arguments.placement) {
    console.Progress("compiling");
    const Session session(std::move(model), {.devices = devices.empty() ? "numa" : devices});
    console.Print(PlacementAsText(*session.placement(), console.output_palette()));
  } else if (arguments.lowered) {
    console.Progress("compiling");
    const Session session(std::move(model), {.threads = devices.empty() ? 1 : 0, .devices = devices});
    console.Print(
        PrintGraph(session.LoweredGraph(), {.elide_large_constants = true, .origins = OriginDetail::kNames}));
  } else if (arguments.ir) {
    if (!model.races.empty() ||
        std::ranges::any_of(model.outputs, [](const Port& port) { return !port.feeds.empty(); }))
      console.Note("the text describes the first run: it keeps no variable between runs, and no race");
    console.Print(
        ModelAsText(model, {.elide_large_constants = arguments.brief || console.output_is_terminal()}));
  } else {
    console.Print(SummaryAsText(model, Summarize(model, settings), console.output_palette()));
  }
  return ExitStatus::kClean;
}

}  // namespace tensorsan
