#include "evidence.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "containers.h"
#include "excursion.h"
#include "loaded_model.h"
#include "ops/quantization.h"
#include "ops/quantized_products.h"
#include "report.h"
#include "session/fuzz.h"
#include "session/merged_runs.h"
#include "session/samples.h"
#include "session/suppressions.h"
#include "tensor/cache.h"

namespace tensorsan::python {
namespace {

nb::tuple ToRow(const Origin& origin) {
  return nb::make_tuple(static_cast<int>(origin.kind), ToText(origin.name), ToText(origin.op),
                        ToText(origin.source), ToText(origin.scope));
}

Origin OriginOf(nb::handle row) {
  return {static_cast<Origin::Kind>(nb::cast<int>(row[0])), ToBytes(row[1]), ToBytes(row[2]), ToBytes(row[3]),
          ToBytes(row[4])};
}

nb::dict ToFields(const Finding& finding) {
  nb::list operands;
  for (const auto& [name, value] : finding.operands)
    operands.append(nb::make_tuple(ToText(name), ToText(value)));
  nb::list path;
  for (const auto& [node, op, value] : finding.path)
    path.append(nb::make_tuple(ToText(node), ToText(op), ToText(value)));
  nb::list outputs;
  for (const std::string& output : finding.outputs) outputs.append(ToText(output));
  nb::dict fields;
  fields["kind"] = static_cast<int>(finding.kind);
  fields["is_error"] = finding.severity == Severity::kError;
  fields["origin"] = ToRow(finding.origin);
  fields["other"] = finding.other ? nb::object(ToRow(*finding.other)) : nb::none();
  fields["message"] = ToText(finding.message);
  fields["index"] = finding.index;
  fields["value"] = finding.value;
  fields["count"] = finding.count;
  fields["total"] = finding.total;
  fields["operands"] = operands;
  fields["cause"] = ToText(finding.cause);
  fields["path"] = path;
  fields["outputs"] = outputs;
  fields["effect"] = ToText(finding.effect);
  fields["help"] = ToText(finding.help);
  fields["in_gradient"] = finding.in_gradient;
  return fields;
}

Finding FindingOf(nb::handle fields) {
  Finding finding;
  finding.kind = static_cast<FindingKind>(nb::cast<int>(fields["kind"]));
  finding.severity = nb::cast<bool>(fields["is_error"]) ? Severity::kError : Severity::kNote;
  finding.origin = OriginOf(fields["origin"]);
  if (!fields["other"].is_none()) finding.other = OriginOf(fields["other"]);
  finding.message = ToBytes(fields["message"]);
  finding.index = nb::cast<std::optional<std::vector<int64_t>>>(fields["index"]);
  finding.value = nb::cast<std::optional<double>>(fields["value"]);
  finding.count = nb::cast<int64_t>(fields["count"]);
  finding.total = nb::cast<int64_t>(fields["total"]);
  for (const nb::handle row : fields["operands"])
    finding.operands.push_back({ToBytes(row[0]), ToBytes(row[1])});
  finding.cause = ToBytes(fields["cause"]);
  for (const nb::handle row : fields["path"])
    finding.path.push_back({ToBytes(row[0]), ToBytes(row[1]), ToBytes(row[2])});
  for (const nb::handle output : fields["outputs"]) finding.outputs.push_back(ToBytes(output));
  finding.effect = ToBytes(fields["effect"]);
  finding.help = ToBytes(fields["help"]);
  finding.in_gradient = nb::cast<bool>(fields["in_gradient"]);
  return finding;
}

nb::dict ToEvidence(const Outcome& outcome) {
  nb::list findings;
  for (const Finding& finding : outcome.findings) findings.append(ToFields(finding));
  nb::list headroom;
  for (const auto& [origin, type, peak] : outcome.headroom)
    headroom.append(nb::make_tuple(ToRow(*origin), static_cast<int>(type), peak));
  nb::dict evidence;
  evidence["findings"] = findings;
  evidence["headroom"] = headroom;
  evidence["loss_scales"] = nb::none();
  if (const auto& scales = outcome.loss_scales) {
    evidence["loss_scales"] =
        nb::make_tuple(scales->least, scales->most, ToRow(*scales->limit), scales->stand_in);
  }
  evidence["diagnosed"] = outcome.diagnosed;
  return evidence;
}

// Each run starts from the variables' first values, so that it does not matter which process gets it.
CheckOptions OptionsOf(nb::handle row) {
  return {.tolerance = nb::cast<double>(row[0]),
          .as = static_cast<ElementType>(nb::cast<int>(row[1])),
          .clamp = nb::cast<bool>(row[2]),
          .backward = nb::cast<bool>(row[3]),
          .afresh = true};
}

// The reverse of Ports::Copy.
nb::dict ValuesOf(const Model& model, const std::vector<Tensor>& inputs) {
  nb::dict values;
  for (const WholePort& port : WholeInputs(model)) {
    if (!inputs[port.first]) continue;
    std::vector<Tensor> parts;
    for (const Tensor& part : std::span(inputs).subspan(port.first, port.count))
      parts.push_back(Dense(part).Clone());
    values[ToText(port.name)] =
        port.container != nullptr ? ToValue(*port.container, parts) : ToArray(std::move(parts[0]));
  }
  return values;
}

bool Quantizes(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    return node->IsOneOf<QuantizeLinear, DynamicQuantizeLinear, QLinearMatMul, QLinearConv>() ||
           std::ranges::any_of(node->regions(), [](const auto& region) { return Quantizes(*region); });
  });
}

// Gives the evidence and the outputs, which are none if a fault stopped the run.
nb::tuple Examine(const LoadedModel& model, const nb::dict& values, const nb::tuple& options) {
  const Ports& ports = model.ports();
  const Choice usual = ports.FindOutputs(nb::none());
  const Feeds feeds = ports.Borrow(values);
  const CheckOptions check = OptionsOf(options);
  Outcome outcome;
  {
    Excursion excursion;
    const RunOptions heeding{.should_stop = [&] {
      excursion.HeedSignals();
      return false;
    }};
    outcome = model.session()->Check(feeds.tensors, check, heeding);
    if (!outcome.outputs.empty()) outcome.outputs = ports.Select(std::move(outcome.outputs), usual);
  }
  const nb::list outputs = ports.ToValues(std::move(outcome.outputs), usual);
  return nb::make_tuple(ToEvidence(outcome), outputs);
}

// Gives the ranges that were searched.
nb::list FuzzCases(const LoadedModel& model, const nb::list& samples, const nb::tuple& options, int64_t cases,
                   uint64_t seed, const SizeSettings& dims, const std::vector<std::string>& range_arguments,
                   const nb::callable& on_case) {
  const Session& session = *model.session();
  const CheckOptions check = OptionsOf(options);
  SampleDigest digest;
  for (const nb::handle sample : samples) digest.Add(model.ports().Copy(nb::cast<nb::dict>(sample)));
  InputRanges ranges;
  {
    const Excursion excursion;
    const std::vector<std::vector<Tensor>> kept = digest.Samples();
    ranges = ResolveRanges(session.model(), range_arguments, kept);
    Fuzz(session, kept, ranges, check, {cases, seed, dims},
         [&](int64_t number, const std::string& description, const std::vector<Tensor>& inputs,
             const Outcome& outcome) {
           const nb::gil_scoped_acquire gil;
           on_case(number, ToText(description), ValuesOf(session.model(), inputs), ToEvidence(outcome));
         });
  }
  nb::list searched;
  for (const InputRange& range : ranges) {
    if (range.source != InputRange::Source::kDefault)
      searched.append(nb::make_tuple(ToText(range.name), range.low, range.high));
  }
  return searched;
}

// `shown` is the name and the inputs of the run that the page plots, or None.
Report ReportOf(const LoadedModel& model, const nb::list& findings, const nb::list& headroom,
                nb::handle scales, const nb::list& ranges, int64_t runs, const nb::str& fact,
                nb::handle shown, const nb::bytes& suppressions) {
  Report report{model.session()};
  report.page.title = "check " + model.session()->model().path;
  report.page.facts.push_back(ToBytes(fact));
  CheckReport& found = report.page.report;
  found.runs = runs;
  for (const nb::handle row : findings) {
    Finding& finding = found.findings.emplace_back(FindingOf(row[0]));
    finding.runs = nb::cast<int64_t>(row[1]);
    finding.sample = ToBytes(row[2]);
  }
  SortInGraphOrder(model.session()->model(), found.findings);
  for (const nb::handle row : headroom) {
    found.headroom.push_back({std::make_shared<const Origin>(OriginOf(row[0])),
                              static_cast<ElementType>(nb::cast<int>(row[1])), nb::cast<double>(row[2])});
  }
  if (!scales.is_none()) {
    found.loss_scales = {nb::cast<int>(scales[0]), nb::cast<int>(scales[1]),
                         std::make_shared<const Origin>(OriginOf(scales[2])), nb::cast<bool>(scales[3])};
  }
  for (const nb::handle row : ranges)
    found.ranges.push_back({ToBytes(row[0]), nb::cast<double>(row[1]), nb::cast<double>(row[2])});
  if (suppressions.size() > 0) Suppress(ReadSuppressions({suppressions.c_str(), suppressions.size()}), found);
  if (!shown.is_none()) {
    report.page.survey.sample = ToBytes(shown[0]);
    report.inputs = model.ports().Copy(nb::cast<nb::dict>(shown[1]));
  }
  return report;
}

}  // namespace

void BindEvidence(nb::module_& module) {
  using namespace nb::literals;
  module.def("quantizes",
             [](const LoadedModel& model) { return Quantizes(*model.session()->model().graph); });
  module.def("examine", Examine);
  module.def("fuzz", FuzzCases);
  module.def("report_of", ReportOf, "model"_a, "findings"_a, "headroom"_a, "loss_scales"_a.none(), "ranges"_a,
             "runs"_a, "fact"_a, "shown"_a.none(), "suppressions"_a);
}

}  // namespace tensorsan::python
