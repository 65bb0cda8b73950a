#include "devices/arrangement.h"

#include <algorithm>
#include <optional>

namespace tensorsan {
namespace {

constexpr double kLeastGainOfBranches = 1.25;
constexpr double kLeastGainOfFilling = 1.05;

using DeviceLists = std::vector<std::vector<int64_t>>;

std::string SizeText(int64_t bytes) { return FormatBytes(static_cast<double>(bytes)); }

class Arranger {
 public:
  Arranger(const Workload& workload, const Rows& rows, bool has_state, const std::vector<Offer>& offers,
           DevicePlacement& record)
      : workload_(workload), rows_(rows), has_state_(has_state), offers_(offers), record_(record) {}

  Arrangement Arrange() {
    const std::vector<DeviceVerdict> verdicts = JudgeWhole(workload_, PlacesOf(Grouped(offers_.size())));
    DeviceLists holders;
    for (size_t i = 0; i < offers_.size(); ++i) {
      record_.whole[offers_[i].device] = verdicts[i];
      if (verdicts[i].refusal.empty()) holders.push_back({offers_[i].device});
    }
    Note(Format("the whole model fits on {} of {}", holders.size(), Counted(std::ssize(offers_), "device")));
    if (holders.empty()) return InParts();
    if (holders.size() > 1 && SplitsBatch()) return Whole(holders);

    Arrangement alone = Whole({{offers_[BestOf(verdicts)].device}});
    if (offers_.size() == 1) return alone;
    if (std::optional<Arrangement> branches = ByBranches(alone.assignment.seconds))
      return *std::move(branches);
    return holders.size() > 1 && !has_state_ ? Whole(holders) : alone;
  }

 private:
  void Note(std::string reason) { record_.reasons.push_back(std::move(reason)); }

  bool SplitsBatch() const { return !has_state_ && rows_.independent(); }

  // Neighbours, `width` at a time. Those that are left over stay idle.
  DeviceLists Grouped(size_t width) const {
    DeviceLists lists(offers_.size() / width);
    for (size_t i = 0; i < lists.size() * width; ++i) lists[i / width].push_back(offers_[i].device);
    return lists;
  }

  std::vector<Capacity> PlacesOf(const DeviceLists& lists) const {
    std::vector<Capacity> places(lists[0].size(), Capacity{INT32_MAX, INT64_MAX, INT64_MAX});
    for (const std::vector<int64_t>& list : lists) {
      for (size_t i = 0; i < list.size(); ++i) {
        const Capacity& offered = std::ranges::find(offers_, list[i], &Offer::device)->capacity;
        places[i] = {std::min(places[i].threads, offered.threads), std::min(places[i].budget, offered.budget),
                     std::min(places[i].free_bytes, offered.free_bytes)};
      }
    }
    return places;
  }

  Arrangement Settle(DeviceLists lists, Assignment assignment) const {
    const bool splits = lists.size() > 1 && SplitsBatch();
    return {std::move(lists), std::move(assignment), splits};
  }

  Arrangement Whole(const DeviceLists& lists) const {
    return Settle(lists, AssignByScore(workload_, PlacesOf(lists)));
  }

  std::optional<Arrangement> ByBranches(double seconds_alone) {
    const DeviceLists all = Grouped(offers_.size());
    Assignment assignment = AssignByScore(workload_, PlacesOf(all));
    const double gain =
        assignment.obstacle.empty() && assignment.seconds > 0 ? seconds_alone / assignment.seconds : 1;
    const bool pays = gain >= kLeastGainOfBranches;
    Note(Format("{}branches on several devices should be {:.2f} times as fast as one device, and {} is asked",
                pays ? "" : "rolled back: ", gain, kLeastGainOfBranches));
    return pays ? std::optional(Settle(all, std::move(assignment))) : std::nullopt;
  }

  // An even spread leaves each device the most room for inputs that are larger than assumed. A less even one
  // must save time, as it does by cutting where less is copied.
  Assignment Spread(const std::vector<Capacity>& places) {
    double free = 0;
    for (const Capacity& place : places) free += static_cast<double>(place.free_bytes);
    const double even = static_cast<double>(workload_.weight_bytes) / std::max(free, 1.0);
    const auto fits = [&](const Assignment& assignment, const std::string& attempt) {
      if (assignment.obstacle.empty()) return true;
      Note(Format("rolled back: over {}, {}: {}", Counted(std::ssize(places), "device"), attempt,
                  assignment.obstacle));
      return false;
    };
    std::optional<Assignment> best;
    for (const double spare : {0.9, 0.7, 0.5, 0.0}) {
      if (even > 1 || (best && spare == 0)) break;
      const double fill = 1 - (1 - even) * spare;
      Assignment assignment = AssignByScore(workload_, places, fill);
      if (!fits(assignment, Format("each filled to {:.0f}%", 100 * fill))) continue;
      if (!best || best->seconds > kLeastGainOfFilling * assignment.seconds) best = std::move(assignment);
    }
    if (best) return *std::move(best);
    Assignment assignment = AssignLargestFirst(workload_, places);
    fits(assignment, "largest weights first");
    return assignment;
  }

  Arrangement InParts() {
    for (size_t width = 2; !has_state_ && 2 * width <= offers_.size(); ++width) {
      const DeviceLists lists = Grouped(width);
      Assignment assignment = Spread(PlacesOf(lists));
      if (assignment.obstacle.empty()) return Settle(lists, std::move(assignment));
    }
    const DeviceLists all = Grouped(offers_.size());
    Assignment assignment = Spread(PlacesOf(all));
    if (assignment.obstacle.empty()) return Settle(all, std::move(assignment));
    const auto free_bytes = [](const Offer& offer) { return SizeText(offer.capacity.free_bytes); };
    throw Error(
        ErrorKind::kLimit,
        Format("its {} of weights do not fit the devices, which have {} free: {}",
               SizeText(workload_.weight_bytes), Join(offers_, " + ", free_bytes), assignment.obstacle),
        "give the devices larger budgets, or add devices");
  }

  const Workload& workload_;
  const Rows& rows_;
  bool has_state_;
  const std::vector<Offer>& offers_;
  DevicePlacement& record_;
};

}  // namespace

Arrangement Arrange(const Workload& workload, const Rows& rows, bool has_state,
                    const std::vector<Offer>& offers, DevicePlacement& record) {
  return Arranger(workload, rows, has_state, offers, record).Arrange();
}

}  // namespace tensorsan
