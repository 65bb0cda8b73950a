#include "report/json_report.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "report/json_value.h"
#include "report/names.h"
#include "report/proof_report.h"

namespace tensorsan {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kJsonVersion = 1;

Json ValueOf(const Finding& finding) {
  if (!finding.value) return nullptr;
  const double value = *finding.value;
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  const bool is_index = finding.kind == FindingKind::kOutOfBounds && value == std::trunc(value);
  if (is_index && std::abs(value) < 0x1p63) return static_cast<int64_t>(value);
  return value;
}

Json FindingAsJson(const Finding& finding) {
  Json json;
  json["kind"] = Name(finding.kind);
  json["severity"] = Name(finding.severity);
  json["node"] = finding.origin.name;
  json["op"] = TextOrNull(finding.origin.op);
  json["source"] = TextOrNull(finding.origin.source);
  json["index"] = finding.index ? Json(*finding.index) : Json();
  json["value"] = ValueOf(finding);
  json["message"] = finding.message;
  json["module"] = TextOrNull(finding.origin.scope);
  json["in_gradient"] = finding.in_gradient;
  json["count"] = finding.count;
  json["total"] = finding.total;
  json["operands"] = Json::array();
  for (const Finding::Operand& operand : finding.operands) {
    json["operands"].push_back({{"name", operand.name}, {"value", operand.value}});
  }
  if (const auto& other = finding.other) {
    json["other"] = {
        {"node", other->name}, {"op", TextOrNull(other->op)}, {"source", TextOrNull(other->source)}};
  }
  json["cause"] = TextOrNull(finding.cause);
  json["path"] = Json::array();
  for (const Finding::Hop& hop : finding.path) {
    json["path"].push_back({{"node", hop.node}, {"op", hop.op}, {"value", hop.value}});
  }
  json["outputs"] = finding.outputs;
  json["effect"] = TextOrNull(finding.effect);
  json["help"] = TextOrNull(finding.help);
  json["runs"] = std::max<int64_t>(finding.runs, 1);
  json["sample"] = TextOrNull(finding.sample);
  json["suppressed"] = false;
  return json;
}

Json HeadroomAsJson(const Headroom& entry) {
  Json json;
  json["node"] = entry.origin->name;
  json["op"] = TextOrNull(entry.origin->op);
  json["source"] = TextOrNull(entry.origin->source);
  json["type"] = ShortName(entry.type);
  json["peak"] = entry.peak;
  json["factor"] = entry.peak > 0 ? Json(entry.factor()) : Json();
  return json;
}

Json LossScalesAsJson(const LossScales& scales) {
  const auto scale = [&](int exponent) { return scales.empty() ? Json() : Json(std::ldexp(1.0, exponent)); };
  return {{"least", scale(scales.least)},
          {"most", scale(scales.most)},
          {"node", scales.limit->name},
          {"op", TextOrNull(scales.limit->op)},
          {"source", TextOrNull(scales.limit->source)},
          {"stand_in", scales.stand_in}};
}

}  // namespace

std::string ReportAsJson(const CheckReport& report) {
  Json json;
  json["version"] = kJsonVersion;
  if (report.runs != 1) json["runs"] = report.runs;
  Json& findings = json["findings"] = Json::array();
  for (const Finding& finding : report.findings) findings.push_back(FindingAsJson(finding));
  for (const SuppressedFinding& suppressed : report.suppressed) {
    findings.push_back(FindingAsJson(suppressed.finding));
    findings.back()["suppressed"] = true;
    findings.back()["suppressed_by"] = suppressed.entry;
  }
  for (const Headroom& entry : report.headroom) json["headroom"].push_back(HeadroomAsJson(entry));
  if (report.loss_scales) json["loss_scales"] = LossScalesAsJson(*report.loss_scales);
  for (const auto& [input, low, high] : report.ranges) {
    json["ranges"].push_back({{"input", input}, {"low", low}, {"high", high}});
  }
  if (report.proof) json["proof"] = Json::parse(ProofAsJson(*report.proof));
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

std::string FindingsAsJson(const std::vector<Finding>& findings) { return ReportAsJson({findings}); }

}  // namespace tensorsan
