#include "report/proof_report.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "report/json_value.h"
#include "report/table.h"

namespace tensorsan {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMostListed = 10;

std::string_view Name(Verdict verdict) {
  return verdict == Verdict::kProved ? "proved" : verdict == Verdict::kOpen ? "open" : "conditional";
}

Json EndAsJson(double end) { return std::isfinite(end) ? Json(end) : Json(end > 0 ? "inf" : "-inf"); }

std::string OpenNodes(const Proof& proof) {
  TableRows rows;
  for (const NodeProof& node : proof.nodes) {
    if (node.verdict != Verdict::kOpen || rows.size() == kMostListed) continue;
    const Origin& origin = *node.origin;
    // Adding zero drops the sign of a zero.
    rows.push_back({origin.name,
                    origin.kind == Origin::Kind::kNode    ? origin.op
                    : origin.kind == Origin::Kind::kInput ? "input"
                                                          : "weight",
                    node.reason,
                    Format("from {:.6g} to {:.6g}", node.bounds.low + 0.0, node.bounds.high + 0.0),
                    origin.source});
  }
  return FormatTable(rows, "<<<<<", "    ");
}

}  // namespace

std::string ProofAsText(const Proof& proof, const Palette& palette) {
  const int64_t open = proof.Count(Verdict::kOpen);
  const std::string types =
      proof.as == ElementType::kUnknown ? "the declared types" : std::string(LongName(proof.as));
  std::string text =
      Format("{} {}, in {}\n", palette.Bold("proof:"), Counted(std::ssize(proof.nodes), "float node"), types);
  text += Format("  {} {} can never overflow or give NaN\n", palette.Good("proved     "),
                 proof.Count(Verdict::kProved));
  if (open > 0) {
    text += Format("  {} {} cannot either, unless an open node before them does\n",
                   palette.Label("conditional"), proof.Count(Verdict::kConditional));
    text += Format("  {} {} may, as far as the bounds tell{}\n", palette.Notice("open       "), open,
                   open > static_cast<int64_t>(kMostListed) ? Format("; the first {}:", kMostListed) : ":");
    text += OpenNodes(proof);
    text +=
        "  help: an open node is not a fault; narrow the inputs with --range, or look for a failing one with "
        "--fuzz\n";
  }
  return text +
         Format("  This holds for inputs that are not empty, and sums of up to {} terms along open sizes.\n",
                kMostOpenTerms);
}

std::string ProofAsJson(const Proof& proof) {
  Json json;
  json["as"] = proof.as == ElementType::kUnknown ? Json() : Json(LongName(proof.as));
  for (const Verdict verdict : {Verdict::kProved, Verdict::kConditional, Verdict::kOpen}) {
    json[std::string(Name(verdict))] = proof.Count(verdict);
  }
  json["nodes"] = Json::array();
  for (const NodeProof& node : proof.nodes) {
    Json& entry = json["nodes"].emplace_back();
    entry["node"] = node.origin->name;
    entry["op"] = TextOrNull(node.origin->op);
    entry["source"] = TextOrNull(node.origin->source);
    entry["type"] = LongName(node.type);
    entry["verdict"] = Name(node.verdict);
    entry["low"] = EndAsJson(node.bounds.low);
    entry["high"] = EndAsJson(node.bounds.high);
    entry["reason"] = TextOrNull(node.reason);
  }
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace tensorsan
