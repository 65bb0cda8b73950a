#include "report/profile_report.h"

#include <algorithm>
#include <map>

#include "report/table.h"

namespace tensorsan {
namespace {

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

std::string Table(const std::vector<Total>& totals, double seconds,
                  const std::vector<std::string>& headings) {
  TableRows rows = {{"ms", "share", "GFLOP/s", "calls"}};
  rows[0].insert(rows[0].end(), headings.begin(), headings.end());
  for (const Total& total : totals) {
    const bool computes = total.flops > 0 && total.seconds > 0;
    rows.push_back({Format("{:.3f}", total.seconds * 1e3),
                    Format("{:.1f}%", seconds > 0 ? 100 * total.seconds / seconds : 0.0),
                    computes ? Format("{:.1f}", total.flops / total.seconds / 1e9) : "-",
                    Format("{}", total.calls)});
    rows.back().insert(rows.back().end(), total.labels.begin(), total.labels.end());
  }
  return FormatTable(rows, ">>>><<<");
}

}  // namespace

std::string ProfileAsText(const Profile& profile) {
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
  return Format("by step\n{}\nby kernel\n{}", Table(steps, whole.seconds, {"kernel", "op", "node"}),
                Table(kernels, whole.seconds, {"kernel"}));
}

}  // namespace tensorsan
