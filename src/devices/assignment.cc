#include "devices/assignment.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

namespace tensorsan {
namespace {

// Rough, since they only rank places.
constexpr double kFlopsPerSecond = 5e10;  // Of one thread.
constexpr double kCopiedBytesPerSecond = 5e9;
constexpr double kStepSeconds = 2e-7;
constexpr double kHandOverSeconds = 1e-4;  // To wake a device for a copy and a launch.

std::string Bytes(int64_t bytes) { return FormatBytes(static_cast<double>(bytes)); }

std::string Shortage(int64_t needed, int64_t free) {
  return Format("needs {}, has {} free", Bytes(needed), Bytes(free));
}

double RoomLeft(const Capacity& place, int64_t taken) {
  return static_cast<double>(place.free_bytes - taken) / static_cast<double>(place.budget);
}

// Its reservations are its own until the caller takes them, so dropping it rolls them back.
class Assigner {
 public:
  Assigner(const Workload& workload, const std::vector<Capacity>& places, double fill)
      : tasks_(workload.tasks),
        places_(places),
        fill_(fill),
        made_{.places = std::vector<size_t>(tasks_.size()),
              .loads = std::vector<Assignment::Load>(places.size())},
        pins_(tasks_.size()),
        ends_(tasks_.size()),
        held_(places.size()),
        idle_from_(places.size()) {}

  // False if a task fits nowhere.
  bool PinLargestFirst() {
    std::vector<int64_t> sizes;
    for (const Task& task : tasks_) sizes.push_back(BytesOf(task.weights));
    std::vector<size_t> order(tasks_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t task) { return sizes[task]; });
    for (const size_t task : order) {
      if (sizes[task] == 0) break;
      // A weight that is there already costs nothing, which beats any fit.
      std::pair<int64_t, int64_t> least = {INT64_MAX, 0};
      for (size_t place = 0; place < places_.size(); ++place) {
        const Assignment::Load load = LoadWith(task, place);
        const std::pair cost(load.weight_bytes - made_.loads[place].weight_bytes,
                             places_[place].free_bytes - load.weight_bytes - load.working_bytes);
        if (cost.second < 0 || cost >= least) continue;
        least = cost;
        pins_[task] = place;
      }
      if (!pins_[task]) return Refuse(task);
      Reserve(task, *pins_[task]);
    }
    return true;
  }

  bool AssignInOrder() {
    for (size_t task = 0; task < tasks_.size(); ++task) {
      const size_t place = BestOf(made_.verdicts.emplace_back(Judge(task)));
      if (place == places_.size()) return Refuse(task);
      Reserve(task, place);
      made_.places[task] = place;
      idle_from_[place] = ends_[task] = EndOf(task, place);
      made_.seconds = std::max(made_.seconds, ends_[task]);
    }
    return true;
  }

  Assignment Take() && { return std::move(made_); }

 private:
  Assignment::Load LoadWith(size_t task, size_t place) const {
    Assignment::Load load = made_.loads[place];
    for (const auto& [address, bytes] : tasks_[task].weights) {
      if (!held_[place].contains(address)) load.weight_bytes += bytes;
    }
    load.working_bytes = std::max(load.working_bytes, tasks_[task].working_bytes);
    return load;
  }

  void Reserve(size_t task, size_t place) {
    made_.loads[place] = LoadWith(task, place);
    held_[place].insert(tasks_[task].weights.begin(), tasks_[task].weights.end());
  }

  // Empty if the place passes.
  std::string Filter(size_t task, size_t place, const Assignment::Load& load) const {
    if (pins_[task] && pins_[task] != place) return "its weights were packed elsewhere, by size";
    const int64_t free = places_[place].free_bytes;
    const int64_t taken = made_.loads[place].weight_bytes;
    const int64_t needed = load.weight_bytes + load.working_bytes;
    if (needed > free) return Shortage(needed - taken, free - taken);
    const auto share = static_cast<int64_t>(fill_ * static_cast<double>(free));
    if (load.weight_bytes > share) return Format("would pass its share of the weights, {}", Bytes(share));
    return {};
  }

  double EndOf(size_t task, size_t place) const {
    double start = idle_from_[place];
    for (const auto [input, bytes] : tasks_[task].inputs) {
      const double copying =
          made_.places[input] == place ? 0 : kHandOverSeconds + bytes / kCopiedBytesPerSecond;
      start = std::max(start, ends_[input] + copying);
    }
    return start + kStepSeconds + tasks_[task].flops / (kFlopsPerSecond * places_[place].threads);
  }

  // A task that reads no other stays beside the one before it, which its users probably follow.
  double NearShare(size_t task, size_t place) const {
    double here = 0;
    double all = 0;
    for (const auto [input, bytes] : tasks_[task].inputs) {
      all += bytes + 1;
      if (made_.places[input] == place) here += bytes + 1;
    }
    if (all > 0) return here / all;
    return task == 0 || made_.places[task - 1] == place ? 1 : 0;
  }

  std::vector<DeviceVerdict> Judge(size_t task) const {
    std::vector<DeviceVerdict> verdicts(places_.size());
    std::vector<double> ends(places_.size(), INFINITY);
    for (size_t place = 0; place < places_.size(); ++place) {
      const Assignment::Load load = LoadWith(task, place);
      verdicts[place].refusal = Filter(task, place, load);
      if (!verdicts[place].refusal.empty()) continue;
      ends[place] = EndOf(task, place);
      verdicts[place].score = {.near = NearShare(task, place),
                               .room = RoomLeft(places_[place], load.weight_bytes + load.working_bytes)};
    }
    const double first = std::ranges::min(ends);
    for (size_t place = 0; place < places_.size(); ++place) {
      if (verdicts[place].refusal.empty())
        verdicts[place].score.soon = 1 / (1 + (ends[place] - first) / kHandOverSeconds);
    }
    return verdicts;
  }

  bool Refuse(size_t task) {
    int64_t most = 0;
    for (size_t place = 0; place < places_.size(); ++place) {
      const auto share = static_cast<int64_t>(fill_ * static_cast<double>(places_[place].free_bytes));
      most = std::max(most, share - made_.loads[place].weight_bytes);
    }
    made_ = {Format("{} needs {} for its weights and {} to work in, and no device has more than {} left",
                    Describe(*tasks_[task].node), Bytes(BytesOf(tasks_[task].weights)),
                    Bytes(tasks_[task].working_bytes), Bytes(most))};
    return false;
  }

  const std::vector<Task>& tasks_;
  const std::vector<Capacity>& places_;
  double fill_;
  Assignment made_;
  std::vector<std::optional<size_t>> pins_;
  std::vector<double> ends_;
  std::vector<WeightSizes> held_;
  std::vector<double> idle_from_;
};

}  // namespace

Assignment AssignByScore(const Workload& workload, const std::vector<Capacity>& places, double fill) {
  Assigner assigner(workload, places, fill);
  assigner.AssignInOrder();
  return std::move(assigner).Take();
}

Assignment AssignLargestFirst(const Workload& workload, const std::vector<Capacity>& places) {
  Assigner assigner(workload, places, 1);
  if (assigner.PinLargestFirst()) assigner.AssignInOrder();
  return std::move(assigner).Take();
}

std::vector<DeviceVerdict> JudgeWhole(const Workload& workload, const std::vector<Capacity>& places) {
  const int64_t needed = workload.weight_bytes + workload.working_bytes;
  int most_threads = 1;
  for (const Capacity& place : places) {
    if (needed <= place.free_bytes) most_threads = std::max(most_threads, place.threads);
  }
  std::vector<DeviceVerdict> verdicts;
  for (const Capacity& place : places) {
    if (needed > place.free_bytes) {
      verdicts.push_back({Shortage(needed, place.free_bytes)});
    } else {
      verdicts.push_back(
          {.score = {static_cast<double>(place.threads) / most_threads, 1, RoomLeft(place, needed)}});
    }
  }
  return verdicts;
}

size_t BestOf(const std::vector<DeviceVerdict>& verdicts) {
  size_t best = verdicts.size();
  for (size_t place = 0; place < verdicts.size(); ++place) {
    if (!verdicts[place].refusal.empty()) continue;
    if (best == verdicts.size() || verdicts[place].score.total() > verdicts[best].score.total()) best = place;
  }
  return best;
}

}  // namespace tensorsan
