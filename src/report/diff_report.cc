#include "report/diff_report.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "report/json_report.h"
#include "report/text_report.h"

namespace tensorsan {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kPairsInText = 10;
constexpr auto kWays = std::to_array<std::string_view>({"name", "position", "structure", "value"});

std::string_view Name(PairedBy way) { return kWays[static_cast<size_t>(way)]; }

std::string BothNames(const TensorPair& pair) {
  return pair.name == pair.reference ? pair.name : Format("{} ~ {}", pair.name, pair.reference);
}

Json Number(double error) { return std::isfinite(error) ? Json(error) : Json("inf"); }

}  // namespace

std::string ErrorAsPercent(double error) {
  if (error == 0) return "0";
  if (!std::isfinite(error)) return "inf";
  return Format("{:.3g}%", 100 * error);
}

TableRows WorstPairs(const Comparison& comparison, size_t most) {
  const std::vector<TensorPair>& pairs = comparison.pairs;
  std::vector<size_t> worst;
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (pairs[i].own_error > 0 || pairs[i].total_error > 0) worst.push_back(i);
  }
  std::ranges::stable_sort(worst, std::greater(), [&](size_t i) {
    return std::pair(pairs[i].mismatch, pairs[i].mismatch ? pairs[i].own_error : pairs[i].total_error);
  });
  worst.resize(std::min(worst.size(), most));
  std::ranges::sort(worst);
  TableRows rows = {{"tensor", "op", "paired by", "own error", "total error", "verdict"}};
  for (const size_t i : worst) {
    const TensorPair& pair = pairs[i];
    const char* verdict = pair.mismatch                         ? "mismatch"
                          : pair.total_error > comparison.noise ? "inherited"
                                                                : "rounding";
    rows.push_back({BothNames(pair), pair.op, std::string(Name(pair.paired_by)),
                    ErrorAsPercent(pair.own_error), ErrorAsPercent(pair.total_error), verdict});
  }
  return rows;
}

TableRows WorstLayers(const Comparison& comparison, size_t most) {
  TableRows rows = {{"layer", "op", "quantisation error", "in its arithmetic", "in its result"}};
  for (size_t i = 0; i < std::min(comparison.layers.size(), most); ++i) {
    const LayerError& layer = comparison.layers[i];
    rows.push_back({layer.node, layer.op, ErrorAsPercent(layer.total()), ErrorAsPercent(layer.arithmetic),
                    ErrorAsPercent(layer.result)});
  }
  return rows;
}

TableRows OutputErrors(const Comparison& comparison) {
  TableRows rows = {{"output", "error"}};
  for (const TensorPair& pair : comparison.outputs)
    rows.push_back({BothNames(pair), ErrorAsPercent(pair.total_error)});
  for (const std::string& name : comparison.unpaired_outputs) rows.push_back({name, "no partner"});
  return rows;
}

std::string PairingSummary(const Comparison& comparison) {
  std::vector<std::string> ways;
  for (size_t way = 0; way < kWays.size(); ++way) {
    const int64_t count =
        std::ranges::count(comparison.pairs, static_cast<PairedBy>(way), &TensorPair::paired_by);
    if (count > 0) ways.push_back(Format("{} by {}", count, kWays[way]));
  }
  std::string text = "paired " + Counted(std::ssize(comparison.pairs), "tensor");
  if (!ways.empty()) text += Format(" ({})", Join(ways));
  return comparison.unpaired > 0 ? Format("{}; {} without a partner", text, comparison.unpaired) : text;
}

std::string ComparisonAsText(const Comparison& comparison, const Palette& palette) {
  std::string text = PairingSummary(comparison) + "\n\n";
  if (const TableRows rows = WorstPairs(comparison, kPairsInText); rows.size() > 1) {
    text += FormatTable(rows, kPairAlignment) + "\n";
  }
  if (!comparison.layers.empty())
    text += FormatTable(WorstLayers(comparison, kPairsInText), kLayerAlignment) + "\n";
  if (const TableRows rows = OutputErrors(comparison); rows.size() > 1) {
    text += FormatTable(rows, kOutputAlignment) + "\n";
  }
  return text + FindingsAsText(comparison.findings, palette);
}

std::string ComparisonAsJson(const Comparison& comparison) {
  Json json = Json::parse(FindingsAsJson(comparison.findings));
  json["outputs"] = Json::array();
  for (const TensorPair& pair : comparison.outputs) {
    json["outputs"].push_back(
        {{"name", pair.name}, {"reference", pair.reference}, {"error", Number(pair.total_error)}});
  }
  json["pairs"] = Json::array();
  for (const TensorPair& pair : comparison.pairs) {
    json["pairs"].push_back({{"name", pair.name},
                             {"reference", pair.reference},
                             {"op", pair.op},
                             {"paired_by", Name(pair.paired_by)},
                             {"own_error", Number(pair.own_error)},
                             {"total_error", Number(pair.total_error)},
                             {"mismatch", pair.mismatch}});
  }
  json["layers"] = Json::array();
  for (const LayerError& layer : comparison.layers) {
    json["layers"].push_back({{"node", layer.node},
                              {"op", layer.op},
                              {"error", Number(layer.total())},
                              {"arithmetic_error", Number(layer.arithmetic)},
                              {"result_error", Number(layer.result)}});
  }
  json["unpaired"] = comparison.unpaired;
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace tensorsan
