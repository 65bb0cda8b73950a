#include "report/profile_report.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/format.h"
#include "report/table.h"

namespace tensorsan {
namespace {

using Json = nlohmann::ordered_json;

constexpr double kSmallestListedShare = 0.001;

struct Total {
  std::vector<std::string> labels;
  int64_t calls = 0;
  double flops = 0;
  double seconds = 0;
};

using Labeller = std::vector<std::string> (*)(const StepTime&);

// Adds up the steps that have the same labels, such as the trips of a loop.
std::vector<Total> Totals(const Profile& profile, Labeller label) {
  std::vector<Total> totals;
  std::map<std::vector<std::string>, size_t> places;
  for (const StepTime& step : profile) {
    const auto [place, is_new] = places.try_emplace(label(step), totals.size());
    if (is_new) totals.push_back({place->first});
    Total& total = totals[place->second];
    ++total.calls;
    total.flops += step.flops;
    total.seconds += step.seconds;
  }
  return totals;
}

std::vector<std::string> LabelKernel(const StepTime& step) {
  return {step.kernel == "reference" ? Format("reference ({})", step.op) : step.kernel};
}

std::vector<std::string> LabelStep(const StepTime& step) {
  const auto is_node = [](const OriginPtr& origin) { return origin->kind == Origin::Kind::kNode; };
  const auto first = std::ranges::find_if(step.origins, is_node);
  if (first == step.origins.end())
    return {step.kernel, step.op, step.origins.empty() ? "" : step.origins[0]->name};
  const int64_t others = std::ranges::count_if(step.origins, is_node) - 1;
  return {step.kernel, step.op, others > 0 ? Format("{} +{}", (*first)->name, others) : (*first)->name};
}

// Steps that ran side by side took less than their sum.
Total Elapsed(const Profile& profile, Total whole) {
  whole.labels = {"total, side by side"};
  whole.seconds = 0;
  for (const StepTime& step : profile) whole.seconds = std::max(whole.seconds, step.start + step.seconds);
  whole.seconds -= std::ranges::min_element(profile, {}, &StepTime::start)->start;
  return whole;
}

std::string Table(const std::vector<Total>& totals, double seconds, double peak_flops,
                  const std::vector<std::string>& headings) {
  TableRows rows = {{"ms", "share", "GFLOP/s", "of peak", "calls"}};
  rows[0].insert(rows[0].end(), headings.begin(), headings.end());
  for (const Total& total : totals) {
    const bool computes = total.flops > 0 && total.seconds > 0;
    rows.push_back(
        {Format("{:.3f}", total.seconds * 1e3),
         Format("{:.1f}%", seconds > 0 ? 100 * total.seconds / seconds : 0.0),
         computes ? Format("{:.1f}", total.flops / total.seconds / 1e9) : "-",
         computes && peak_flops > 0 ? Format("{:.0f}%", 100 * total.flops / total.seconds / peak_flops) : "-",
         Format("{}", total.calls)});
    rows.back().insert(rows.back().end(), total.labels.begin(), total.labels.end());
  }
  return FormatTable(rows, ">>>>><<<");
}

Json EventOf(const StepTime& step, double peak_flops) {
  Json details = {{"op", step.op}, {"nodes", Json::array()}};
  for (const OriginPtr& origin : step.origins) {
    if (origin->kind == Origin::Kind::kNode) details["nodes"].push_back(origin->name);
  }
  if (step.flops > 0 && step.seconds > 0) {
    details["gflops"] = step.flops / step.seconds / 1e9;
    if (peak_flops > 0) details["share_of_peak"] = step.flops / step.seconds / peak_flops;
  }
  return {{"ph", "X"},
          {"name", LabelKernel(step)[0]},
          {"pid", 1},
          {"tid", step.worker},
          {"ts", step.start * 1e6},
          {"dur", step.seconds * 1e6},
          {"args", std::move(details)}};
}

}  // namespace

std::string ProfileAsText(const Profile& profile, double peak_flops) {
  if (profile.empty()) return "the run has no steps\n";
  const Total whole = Totals(profile, [](const StepTime&) { return std::vector<std::string>{"total"}; })[0];

  std::vector<Total> steps;
  Total rest{{"(each under 0.1%)"}};
  for (Total& step : Totals(profile, LabelStep)) {
    if (step.seconds >= kSmallestListedShare * whole.seconds) {
      steps.push_back(std::move(step));
      continue;
    }
    rest.calls += step.calls;
    rest.seconds += step.seconds;
    rest.flops += step.flops;
  }
  if (rest.calls > 0) steps.push_back(rest);

  std::vector<Total> kernels = Totals(profile, LabelKernel);
  std::ranges::stable_sort(kernels, std::greater(), &Total::seconds);
  kernels.push_back(whole);
  if (std::ranges::count(profile, profile[0].worker, &StepTime::worker) < std::ssize(profile))
    kernels.push_back(Elapsed(profile, whole));
  return Format("by step\n{}\nby kernel\n{}",
                Table(steps, whole.seconds, peak_flops, {"kernel", "op", "node"}),
                Table(kernels, whole.seconds, peak_flops, {"kernel"}));
}

std::string ProfileAsTrace(const Profile& profile, double peak_flops) {
  std::vector<std::string> events;
  std::set<int> workers;
  for (const StepTime& step : profile) {
    if (workers.insert(step.worker).second) {
      events.push_back(
          Format(R"({{"ph":"M","name":"thread_name","pid":1,"tid":{0},"args":{{"name":"worker {0}"}}}})",
                 step.worker));
    }
    events.push_back(EventOf(step, peak_flops).dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  return Format("{{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n{}\n]}}\n", Join(events, ",\n"));
}

}  // namespace tensorsan
