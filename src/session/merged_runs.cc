#include "session/merged_runs.h"

#include <algorithm>
#include <unordered_map>

namespace tensorsan {
namespace {

using Positions = std::unordered_map<std::string_view, size_t>;

void NumberNodes(const Graph& graph, Positions& positions) {
  for (const Node* node : graph.nodes()) {
    for (const auto& region : node->regions()) NumberNodes(*region, positions);
    for (const OriginPtr& origin : node->origins) positions.try_emplace(origin->name, positions.size() + 1);
  }
}

}  // namespace

void SortInGraphOrder(const Model& model, std::vector<Finding>& findings) {
  Positions positions;
  NumberNodes(*model.graph, positions);
  std::ranges::stable_sort(findings, {}, [&](const Finding& finding) {
    const auto position = positions.find(finding.origin.name);
    const bool is_input = finding.origin.kind == Origin::Kind::kInput || position == positions.end();
    return std::pair(finding.severity, is_input ? 0 : position->second);
  });
}

void MergedRuns::Add(const Run& run, const Outcome& outcome) {
  if (runs_++ == 0) tightest_ = run;
  AddFindings(run, outcome.findings);
  AddHeadroom(run, outcome.headroom);
  if (outcome.loss_scales) AddLossScales(*outcome.loss_scales);
}

void MergedRuns::AddLossScales(const LossScales& scales) {
  const int least = std::max(scales.least, loss_scales_.value_or(scales).least);
  if (!loss_scales_ || scales.most < loss_scales_->most) loss_scales_ = scales;
  loss_scales_->least = least;
}

void MergedRuns::AddFindings(const Run& run, const std::vector<Finding>& findings) {
  std::map<Key, int> repeats;
  for (const Finding& finding : findings) {
    Key key(finding.origin.kind, finding.origin.name, static_cast<int>(finding.kind), 0);
    std::get<3>(key) = repeats[key]++;
    const auto [place, is_new] = finding_places_.try_emplace({key, finding.in_gradient}, findings_.size());
    if (is_new) findings_.emplace_back();
    Merged& merged = findings_[place->second];
    if (is_new || (finding.severity == Severity::kError && merged.finding.severity == Severity::kNote)) {
      merged = {finding, run};
      merged.finding.sample = run.name;
      merged.finding.runs = 1;
    } else if (finding.severity == merged.finding.severity) {
      ++merged.finding.runs;
    }
  }
}

void MergedRuns::AddHeadroom(const Run& run, const std::vector<Headroom>& headroom) {
  std::map<Key, int> repeats;
  for (const Headroom& entry : headroom) {
    Key key(entry.origin->kind, entry.origin->name, static_cast<int>(entry.type), 0);
    std::get<3>(key) = repeats[key]++;
    const auto [place, is_new] = headroom_places_.try_emplace(key, headroom_.size());
    if (is_new) headroom_.push_back(entry);
    headroom_[place->second].peak = std::max(headroom_[place->second].peak, entry.peak);
    if (const double fill = entry.peak / LargestFinite(entry.type); fill > greatest_fill_) {
      greatest_fill_ = fill;
      tightest_ = run;
    }
  }
}

CheckReport MergedRuns::Report(const Model& model) const {
  CheckReport report{.headroom = headroom_, .runs = runs_, .loss_scales = loss_scales_};
  for (const Merged& merged : findings_) report.findings.push_back(merged.finding);
  if (runs_ != 1) SortInGraphOrder(model, report.findings);
  return report;
}

const MergedRuns::Run& MergedRuns::RunOf(const Finding& finding) const {
  const auto merged =
      std::ranges::find_if(findings_, [&](const Merged& one) { return one.run.name == finding.sample; });
  Expect(merged != findings_.end(), "a finding comes from no run");
  return merged->run;
}

}  // namespace tensorsan
