#pragma once

#include <cmath>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "session/fuzz_climb.h"
#include "session/fuzz_steering.h"

namespace tensorsan {

// Chooses the edges to climb toward, and keeps the climbs that fail to a share of the runs.
class Guide {
 public:
  Guide(const Session& session, const InputRanges& ranges, const CheckOptions& check);

  bool has_edges() const { return !targets_.empty(); }

  // Measures how near a case comes to each edge. The observer must see a run of that case.
  Observer Surveyor(const std::shared_ptr<const FuzzCase>& tried);

  // No climb goes to a node that has failed.
  void Learn(const std::vector<Finding>& findings);

  struct Start {
    std::shared_ptr<const FuzzCase> nearest;
    int attempt = 0;
  };

  // Chooses an edge, if it is time. The next case to be surveyed starts the climb.
  std::optional<Start> Begin(int64_t number);

  // The inputs that follow those of the climb's latest case. Nothing ends it.
  std::optional<std::vector<Tensor>> After(const std::vector<Tensor>& inputs, const Outcome& outcome,
                                           FuzzRandom& random);

  const Origin& goal() const { return *current_->edge.node->origins.front(); }

 private:
  struct Target {
    Edge edge;
    double lowest = INFINITY;  // Of the heights that surveyed cases reach.
    double highest = -INFINITY;
    std::shared_ptr<const FuzzCase> nearest;
    int64_t element = 0;  // The highest, and the number of elements, in the latest survey.
    int64_t size = 0;
    int attempts = 0;
    bool done = false;
  };

  static std::optional<double> Remoteness(const Target& target);
  std::optional<std::vector<Tensor>> Step(const std::vector<Tensor>& inputs, FuzzRandom& random);

  const Session& session_;
  const InputRanges& ranges_;
  std::vector<Target> targets_;
  std::unordered_multimap<const Node*, Target*> by_node_;
  Target* current_ = nullptr;
  std::optional<Probe> probe_;  // Only the latest is kept, since each packs the weights again.
  std::optional<Climb> climb_;
  int64_t steps_ = 0;
  int64_t wasted_ = 0;
};

}  // namespace tensorsan
