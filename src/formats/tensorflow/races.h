#pragma once

#include <set>
#include <span>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "formats/tensorflow/lowering.h"

namespace tensorsan::tf {

class Races {
 public:
  void Add(const Access& first, const Access& second);
  const std::vector<Race>& list() const { return list_; }

  // Whether any search may look at one more step. A graph can be built to make them take quadratic time.
  bool MayVisit() { return ++visits_ <= 100 * kMaxNodes; }

 private:
  std::vector<Race> list_;
  std::set<std::tuple<size_t, std::string, std::string>> seen_;
  int64_t visits_ = 0;
};

// Finds the accesses of one function that no path of edges orders. A call counts as all that it accesses.
class RaceSearch {
 public:
  RaceSearch(const Function& function, Races& races) : function_(function), races_(races) {}

  // Steps come in the order of their schedule.
  void Note(int step, std::span<const Access> accesses);

 private:
  struct Seen {
    int step;
    Access access;
  };
  struct History {
    std::optional<Seen> write;
    std::vector<Seen> reads;  // Since that write.
  };

  // Marks the steps that `step` needs, back to the place `earliest` in the schedule.
  void MarkAncestors(int step, int earliest);

  const Function& function_;
  Races& races_;
  std::unordered_map<const Variable*, History> histories_;
  std::vector<int> places_ = std::vector<int>(function_.steps.size());
  std::vector<int> marks_ = std::vector<int>(function_.steps.size());
  int steps_ = 0;
};

}  // namespace tensorsan::tf
