#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "report/table.h"
#include "session/convert.h"

namespace tensorsan {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kJsonVersion = 1;
constexpr size_t kMostOutputsShown = 4;
constexpr size_t kMostNodesNamed = 3;
constexpr size_t kMostEntriesShown = 20;

std::string_view Name(KeptWide::Cause cause) {
  return cause == KeptWide::Cause::kRange      ? "range"
         : cause == KeptWide::Cause::kAccuracy ? "accuracy"
                                               : "unreached";
}

std::string Spell(const OriginPtr& origin) {
  std::string text = Quoted(origin->name);
  if (!origin->op.empty()) text += Format(" ({})", Printable(origin->op));
  return text;
}

std::string NodesAsText(const Provenance& nodes) {
  if (nodes.size() > kMostNodesNamed)
    return Format("{} nodes, from {} to {}", nodes.size(), Spell(nodes.front()), Spell(nodes.back()));
  const std::string names = Join(nodes, ", ", Spell);
  return nodes.size() != 1 || nodes[0]->source.empty() ? names : names + " at " + Printable(nodes[0]->source);
}

template <typename Entry, typename Write>
std::string ListAsText(std::string_view title, const std::vector<Entry>& entries, Write write) {
  if (entries.empty()) return {};
  std::string text = Format("{}\n", title);
  for (size_t i = 0; i < std::min(entries.size(), kMostEntriesShown); ++i)
    text += Format("  {}\n", write(entries[i]));
  if (entries.size() > kMostEntriesShown)
    text += Format("  and {} more, which the JSON report lists\n", entries.size() - kMostEntriesShown);
  return text + "\n";
}

std::string OutputsAsText(std::vector<OutputError> outputs) {
  if (outputs.empty()) return {};
  std::ranges::stable_sort(outputs, std::greater(),
                           [](const OutputError& output) { return std::max(output.largest, output.rms); });
  TableRows rows = {
      {outputs.size() > kMostOutputsShown ? Format("worst of {} outputs", outputs.size()) : "output",
       "largest error", "rms error", "cosine"}};
  outputs.resize(std::min(outputs.size(), kMostOutputsShown));
  for (const auto& [name, largest, rms, cosine] : outputs)
    rows.push_back({name, Format("{:.2g}", largest), Format("{:.2g}", rms), Format("{:.5f}", cosine)});
  return FormatTable(rows, "<>>>", "") + "\n";
}

std::string SamplesAsText(const Conversion& conversion) {
  if (conversion.generated) return "generated inputs";
  std::string measured = Counted(conversion.measured_samples, "sample");
  if (conversion.calibration_samples == 0) return measured;
  if (!conversion.held_out) return "the one calibration sample";
  return Format("{} held out from the {} of calibration", measured, conversion.calibration_samples);
}

Json Number(double value) { return std::isfinite(value) ? Json(value) : Json(Format("{}", value)); }

Json TextOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json OriginAsJson(const Origin& origin) {
  return {{"node", origin.name}, {"op", TextOrNull(origin.op)}, {"source", TextOrNull(origin.source)}};
}

}  // namespace

std::string ConversionAsText(const Conversion& conversion) {
  if (!conversion.failure.empty()) return {};
  std::string text = ListAsText("kept in float32", conversion.kept, [](const KeptWide& kept) {
    return Format("{}\n    {}", NodesAsText(kept.nodes), kept.reason);
  });
  text += ListAsText("clamped", conversion.clamps, [](const ClampedConstant& clamp) {
    return Format("{}: {} from {:.6g} to {:.6g}", Spell(clamp.origin), Counted(clamp.count, "element"),
                  clamp.from, clamp.to);
  });
  if (const auto& names = conversion.fixed_inputs; !names.empty()) {
    text += Format("no longer inputs, so that weights could be rounded: {}{}\n\n", Quoted(names[0]),
                   names.size() > 1 ? Format(" and {} more", names.size() - 1) : "");
  }
  text += OutputsAsText(conversion.outputs);
  if (conversion.to != "onnx") {
    text +=
        Format("in {}: {} of {}", conversion.to, conversion.narrow_nodes, Counted(conversion.nodes, "node"));
    if (conversion.casts > 0) text += ", with " + Counted(conversion.casts, "new cast");
    if (conversion.weights > 0) {
      text += Format(", and {:.1f}% of the weights, which go from {} to {}",
                     100.0 * conversion.narrow_weights / conversion.weights,
                     FormatBytes(conversion.weight_bytes_before), FormatBytes(conversion.weight_bytes_after));
    }
    text += "\n";
  }
  return text + Format("verified on {}: the error is {:.2g}, and the tolerance {:.3g}\nwrote {}\n",
                       SamplesAsText(conversion), conversion.error, conversion.tolerance,
                       Printable(Join(conversion.files, " and ")));
}

std::string ConversionAsJson(const Conversion& conversion) {
  Json json;
  json["version"] = kJsonVersion;
  json["to"] = conversion.to;
  json["files"] = conversion.files;
  json["failure"] = TextOrNull(conversion.failure);
  json["tolerance"] = conversion.tolerance;
  json["error"] = conversion.trials > 0 ? Number(conversion.error) : Json();
  json["outputs"] = Json::array();
  for (const auto& [name, largest, rms, cosine] : conversion.outputs) {
    json["outputs"].push_back(
        {{"name", name}, {"largest", Number(largest)}, {"rms", Number(rms)}, {"cosine", Number(cosine)}});
  }
  json["samples"] = {{"calibration", conversion.calibration_samples},
                     {"measured", conversion.measured_samples},
                     {"held_out", conversion.held_out},
                     {"generated", conversion.generated}};
  json["trials"] = conversion.trials;
  json["nodes"] = {
      {"all", conversion.nodes}, {"narrow", conversion.narrow_nodes}, {"casts", conversion.casts}};
  json["weights"] = {{"all", conversion.weights},
                     {"narrow", conversion.narrow_weights},
                     {"bytes_before", conversion.weight_bytes_before},
                     {"bytes_after", conversion.weight_bytes_after}};
  json["fixed_inputs"] = conversion.fixed_inputs;
  json["kept"] = Json::array();
  for (const KeptWide& kept : conversion.kept) {
    Json nodes = Json::array();
    for (const OriginPtr& origin : kept.nodes) nodes.push_back(OriginAsJson(*origin));
    json["kept"].push_back(
        {{"cause", Name(kept.cause)}, {"reason", kept.reason}, {"nodes", std::move(nodes)}});
  }
  json["clamps"] = Json::array();
  for (const ClampedConstant& clamp : conversion.clamps) {
    Json entry = OriginAsJson(*clamp.origin);
    entry["from"] = Number(clamp.from);
    entry["to"] = Number(clamp.to);
    entry["count"] = clamp.count;
    json["clamps"].push_back(std::move(entry));
  }
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace tensorsan
