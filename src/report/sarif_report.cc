#include "report/sarif_report.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "report/names.h"
#include "report/source_file.h"
#include "report/text_report.h"

namespace tensorsan {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* kSchema =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

Json Text(std::string_view text) { return Json::object({{"text", text}}); }

// In a message, braces would start a placeholder, and "](" would make a link of a name.
std::string WithoutMarkup(std::string_view text) {
  std::string plain;
  for (const char letter : text) {
    if (letter == '{' || letter == '}') plain += letter;
    if (letter == '(' && plain.ends_with(']')) plain += ' ';
    plain += letter;
  }
  return plain;
}

std::string MessageOf(const Finding& finding) {
  std::string text = Printable(finding.message);
  for (const auto& [label, value] : DetailsOf(finding)) text += Format("\n{}: {}", label, Printable(value));
  if (!finding.help.empty()) text += "\nhelp: " + Printable(finding.help);
  return WithoutMarkup(text);
}

// Empty if the file lies outside the working folder.
std::string RelativePath(const std::string& path) {
  std::error_code error;
  const fs::path relative = fs::relative(path, error);
  return path.empty() || relative.empty() || *relative.begin() == ".." ? "" : relative.string();
}

std::string UriOf(const std::string& path) {
  std::error_code error;
  const std::string relative = RelativePath(path);
  std::string uri = relative.empty() ? "file://" : "";
  for (const char letter :
       relative.empty() ? fs::absolute(path, error).lexically_normal().string() : relative) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_plain =
        std::isalnum(byte) != 0 || std::string_view("/-._~").find(letter) != std::string_view::npos;
    uri += is_plain ? std::string(1, letter) : Format("%{:02X}", byte);
  }
  return uri;
}

// Code scanning needs a file of the repository and a line, so the model stands in for a source that is not
// there.
Json LocationOf(const Origin& origin, const std::string& model_path) {
  const SourceLine source = ParseSourceLine(origin.source);
  const std::string path = LocateSource(source.path, model_path);
  const bool is_here = source.line > 0 && !RelativePath(path).empty();
  Json location;
  location["physicalLocation"]["artifactLocation"]["uri"] = UriOf(is_here ? path : model_path);
  location["physicalLocation"]["region"]["startLine"] = is_here ? source.line : 1;
  location["logicalLocations"][0] = {{"name", origin.name}, {"kind", Name(origin.kind)}};
  return location;
}

Json RuleOf(FindingKind kind) {
  Json rule;
  rule["id"] = Name(kind);
  rule["shortDescription"] = rule["fullDescription"] = Text(Meaning(kind));
  rule["help"] = Text(
      "An error harms an output of the model, and a note does not. Run `tensorsan check` with "
      "--html for the graph and the values round the node, or with --repro for a small model.");
  return rule;
}

Json ResultOf(const Finding& finding, const std::string& model_path) {
  Json result;
  result["ruleId"] = Name(finding.kind);
  result["level"] = Name(finding.severity);
  result["message"] = Text(MessageOf(finding));
  result["locations"][0] = LocationOf(finding.origin, model_path);
  result["partialFingerprints"]["node/v1"] = finding.origin.name;
  result["occurrenceCount"] = std::max<int64_t>(finding.runs, 1);
  result["suppressions"] = Json::array();
  return result;
}

}  // namespace

std::string ReportAsSarif(const CheckReport& report, const std::string& model_path,
                          std::string_view version) {
  Json results = Json::array();
  for (const Finding& finding : report.findings) results.push_back(ResultOf(finding, model_path));
  for (const auto& [finding, entry, reason] : report.suppressed) {
    results.push_back(ResultOf(finding, model_path));
    results.back()["suppressions"][0] = {{"kind", "external"},
                                         {"justification", reason.empty() ? entry : reason}};
  }
  Json log;
  log["$schema"] = kSchema;
  log["version"] = "2.1.0";
  Json& driver = log["runs"][0]["tool"]["driver"] = {{"name", "tensorsan"}, {"version", version}};
  for (const FindingKind kind : AllFindingKinds()) driver["rules"].push_back(RuleOf(kind));
  log["runs"][0]["results"] = std::move(results);
  return log.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace tensorsan
