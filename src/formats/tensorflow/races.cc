#include "formats/tensorflow/races.h"

#include <algorithm>

namespace tensorsan::tf {

void Races::Add(const Access& first, const Access& second) {
  constexpr size_t kMostRaces = 1000;
  if (list_.size() < kMostRaces &&
      seen_.emplace(first.variable->number, first.origin.name, second.origin.name).second)
    list_.push_back({first.variable->name, {first.origin, first.writes}, {second.origin, second.writes}});
}

void RaceSearch::MarkAncestors(int step, int earliest) {
  std::vector<int> pending = {step};
  const auto reach = [&](int needed) {
    if (needed == Edge::kOmitted || places_[needed] < earliest ||
        std::exchange(marks_[needed], steps_) == steps_)
      return;
    pending.push_back(needed);
  };
  while (!pending.empty()) {
    if (!races_.MayVisit()) {
      throw Error(ErrorKind::kLimit, "its accesses to variables are too many to search for races",
                  "split the model");
    }
    const Step& later = function_.steps[pending.back()];
    pending.pop_back();
    for (const Edge& input : later.inputs) reach(input.step);
    for (const int earlier : later.after) reach(earlier);
  }
}

void RaceSearch::Note(int step, std::span<const Access> accesses) {
  if (function_.in_order) return;
  places_[step] = ++steps_;
  std::map<size_t, const Access*> strongest;
  for (const Access& access : accesses) {
    const Access*& kept = strongest[access.variable->number];
    if (kept == nullptr || (access.writes && !kept->writes)) kept = &access;
  }
  std::vector<std::pair<Seen, const Access*>> rivals;
  int earliest = steps_;
  for (const auto& [number, access] : strongest) {
    History& history = histories_[access->variable];
    if (history.write) rivals.emplace_back(*history.write, access);
    if (!access->writes) {
      history.reads.push_back({step, *access});
      continue;
    }
    for (const Seen& read : history.reads) rivals.emplace_back(read, access);
    history = {Seen{step, *access}, {}};
  }
  if (rivals.empty()) return;
  for (const auto& [rival, access] : rivals) earliest = std::min(earliest, places_[rival.step]);
  MarkAncestors(step, earliest);
  for (const auto& [rival, access] : rivals) {
    if (marks_[rival.step] != steps_) races_.Add(rival.access, *access);
  }
}

}  // namespace tensorsan::tf
