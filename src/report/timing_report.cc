#include "report/timing_report.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/format.h"
#include "report/table.h"

namespace tensorsan {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kTimingVersion = 1;

struct Spread {
  double min = 0;
  double median = 0;
  double max = 0;
};

Spread SpreadOf(std::vector<double> times) {
  std::ranges::sort(times);
  return {times.front(), (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2, times.back()};
}

Spread SpreadOf(const Timing& timing) {
  std::vector<double> all;
  for (const Timing::Series& series : timing.series)
    all.insert(all.end(), series.times_ms.begin(), series.times_ms.end());
  return SpreadOf(std::move(all));
}

// The first sample is left out, since its first run is also the model's.
std::string CostOfNewSamples(const Timing& timing) {
  double first_ms = 0;
  double repeated_ms = 0;
  for (size_t i = 1; i < timing.series.size(); ++i) {
    first_ms += timing.series[i].first_ms;
    repeated_ms += SpreadOf(timing.series[i].times_ms).median;
  }
  return Format("a new sample takes {:.3f} times as long as a repeated one\n", first_ms / repeated_ms);
}

}  // namespace

std::string TimingAsText(const Timing& timing) {
  const auto ms = [](double value) { return Format("{:.3f} ms", value); };
  const Spread spread = SpreadOf(timing);
  const Timing::Series& first = timing.series.front();
  TableRows rows = {{"median", ms(spread.median)},
                    {"min", ms(spread.min)},
                    {"max", ms(spread.max)},
                    {"load", ms(timing.load_ms)},
                    {"first run", ms(first.first_ms)},
                    {"peak memory", FormatBytes(static_cast<double>(timing.peak_memory_bytes))}};
  if (timing.peak_flops > 0) rows.push_back({"FMA peak", Format("{:.1f} GFLOP/s", timing.peak_flops / 1e9)});
  const bool many = timing.series.size() > 1;
  return Format("{}{} after {} to warm up, {}, {}\n{}{}",
                Counted(std::ssize(first.times_ms), timing.checked ? "checked run" : "run"),
                many ? Format(" on each of {} samples", timing.series.size()) : "", kWarmUpRuns,
                Counted(timing.threads, "thread"), timing.instruction_set, FormatTable(rows, "<>"),
                many ? CostOfNewSamples(timing) : "");
}

std::string TimingAsJson(const Timing& timing) {
  const Spread spread = SpreadOf(timing);
  const Timing::Series& first = timing.series.front();
  Json json;
  json["version"] = kTimingVersion;
  json["median_ms"] = spread.median;
  json["min_ms"] = spread.min;
  json["max_ms"] = spread.max;
  json["load_ms"] = timing.load_ms;
  json["first_run_ms"] = first.first_ms;
  json["first_result_ms"] = timing.load_ms + first.first_ms;
  json["peak_memory_bytes"] = timing.peak_memory_bytes;
  json["threads"] = timing.threads;
  json["runs"] = first.times_ms.size();
  json["check"] = timing.checked;
  json["diagnosed_runs"] = timing.diagnosed_runs;
  json["instruction_set"] = timing.instruction_set;
  if (timing.peak_flops > 0) json["peak_gflops"] = timing.peak_flops / 1e9;
  for (const Timing::Series& series : timing.series) {
    if (series.sample.empty()) continue;
    json["samples"].push_back(
        {{"path", series.sample}, {"first_ms", series.first_ms}, {"times_ms", series.times_ms}});
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tensorsan
